//! The whole service without its HTTP front: what `serve` and the other commands run on.

use std::time::{Duration, Instant};

use anyhow::Context;
use secrecy::ExposeSecret;

use crate::audit::Auditor;
use crate::catalog::Catalog;
use crate::cdc::intake::Intake;
use crate::cdc::{Binlog, Settler, Source};
use crate::config::{ServeConfig, StoreConfig};
use crate::counters::Counters;
use crate::live::Live;
use crate::stock::Stock;
use crate::store::keys::Keys;
use crate::store::mysql::{MySql, OldSchema};
use crate::store::redis::Redis;
use crate::store::tasks::Tasks;
use crate::store::{Health, Stores};

const WARM_UP: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Service {
    pub stores: Stores,
    pub stock: Stock,
    pub counters: Counters,
    pub catalog: Catalog,
    pub live: Live,
    pub cdc: Intake,
    pub binlog: Option<Binlog>,
    pub auditor: Auditor,
}

impl Service {
    pub async fn open(
        config: &StoreConfig,
        binlog_url: Option<&str>,
        old_schema: OldSchema,
    ) -> anyhow::Result<Self> {
        let tasks = Tasks::default();
        let mysql = MySql::open(config.database.database_url.expose_secret(), old_schema).await;
        let mysql = mysql.context("STOCKADE_DATABASE_URL")?;
        let source = match binlog_url {
            Some(url) => Some(binlog_source(url, &mysql).await.context("STOCKADE_BINLOG")?),
            None => None,
        };
        let keys = Keys::new(&mysql.deployment().await?);
        let redis = Redis::open(config.redis_url.expose_secret(), &keys, &tasks).await;
        let redis = redis.context("STOCKADE_REDIS_URL")?;
        mysql.watch(&config.allow_unsafe, &tasks).await.context("STOCKADE_DATABASE_URL")?;

        let stores = Stores { mysql, redis, keys, tasks };
        let catalog = Catalog::open(&stores, &config.cache, source.is_some());
        let (stock, counters) =
            (Stock::open(&stores), Counters::open(&stores, config.counter_backlog.get()));
        let settler = Settler::new(catalog.clone(), stores.mysql.clone());
        Ok(Self {
            auditor: Auditor::new(&stock, &counters, &catalog),
            live: Live::new(&stock, &counters),
            binlog: source.map(|source| Binlog::new(source, &stores, settler.clone())),
            cdc: Intake(settler),
            catalog,
            stock,
            counters,
            stores,
        })
    }

    /// The background work of a serving instance.
    pub async fn start_chores(&self, config: &ServeConfig) {
        self.stock.start_chores(config.retention_days.get());
        self.stores.tasks.chore(self.live.clone().keep_polling());
        self.counters.start_chores();
        if config.audit_seconds > 0 {
            let pause = Duration::from_secs(config.audit_seconds.into());
            self.stores.tasks.chore(self.auditor.clone().keep_auditing(pause));
        }
        self.catalog.start_chores();
        self.binlog.iter().for_each(Binlog::start_chores);

        // So that the first readers find a cache that they may use.
        let started = Instant::now();
        while !self.catalog.is_trusted()
            && self.stores.redis.health.is_up()
            && started.elapsed() < WARM_UP
        {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    pub fn parts(&self) -> Vec<&Health> {
        let binlog = self.binlog.as_ref().map(|binlog| &binlog.health);
        let Stores { mysql, redis, .. } = &self.stores;
        [&mysql.health, &redis.health, &mysql.durability, self.counters.health()]
            .into_iter()
            .chain(binlog)
            .collect()
    }

    /// Finishes the work that was accepted.
    pub async fn close(&self) {
        self.stores.tasks.stop().await;
    }
}

async fn binlog_source(url: &str, mysql: &MySql) -> anyhow::Result<Source> {
    let source = Source::new(url, mysql.database())?;
    source.check().await?;
    Ok(source)
}
