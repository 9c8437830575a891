//! The whole service without its HTTP front: what `serve` and the other commands run on.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use secrecy::ExposeSecret;

use crate::audit;
use crate::config::{ServeConfig, StoreConfig};
use crate::counters::Counters;
use crate::stock::Stock;
use crate::store::keys::Keys;
use crate::store::mysql::MySql;
use crate::store::redis::Redis;
use crate::store::tasks::Tasks;
use crate::store::{Health, Stores};

#[derive(Clone)]
pub struct Service {
    pub stores: Stores,
    pub stock: Stock,
    pub counters: Counters,
    pub audit_turn: Arc<tokio::sync::Mutex<()>>,
}

impl Service {
    pub async fn open(config: &StoreConfig) -> anyhow::Result<Self> {
        let tasks = Tasks::default();
        let mysql = MySql::open(config.database.database_url.expose_secret()).await;
        let mysql = mysql.context("STOCKADE_DATABASE_URL")?;
        let redis = Redis::open(config.redis_url.expose_secret(), &tasks).await;
        let redis = redis.context("STOCKADE_REDIS_URL")?;
        let keys = Keys::new(&mysql.deployment().await?);
        mysql.watch(&tasks);

        let stores = Stores { mysql, redis, keys, tasks };
        Ok(Self {
            stock: Stock::open(&stores),
            counters: Counters::open(&stores, config.counter_backlog.get()),
            stores,
            audit_turn: Arc::default(),
        })
    }

    /// The background work of a serving instance.
    pub fn start_chores(&self, config: &ServeConfig) {
        self.stock.start_chores();
        self.counters.start_chores();
        if config.audit_seconds > 0 {
            let pause = Duration::from_secs(config.audit_seconds.into());
            self.stores.tasks.chore(audit::keep_auditing(self.clone(), pause));
        }
    }

    pub fn parts(&self) -> Vec<&Health> {
        vec![&self.stores.mysql.health, &self.stores.redis.health, self.counters.health()]
    }

    /// Finishes the work that was accepted.
    pub async fn close(&self) {
        self.stores.tasks.stop().await;
    }
}
