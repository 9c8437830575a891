//! The servers of a drill. Each instance has links of its own to the stores, through proxies.

use std::time::Duration;

use sqlx::MySqlPool;
use sqlx::mysql::MySqlPoolOptions;
use stockade_lab::baselines;
use stockade_lab::harness::{Instance, MySqlServer, Proxy, RedisServer, Topology};

use crate::Options;
use crate::load::http::KEY;

/// The default buffer pool would make a long drill one of MySQL's disk.
const MYSQL_OPTIONS: &[&str] = &["--innodb-buffer-pool-size=1G"];

pub struct Rig {
    pub mysql: MySqlServer,
    pub redis: RedisServer,
    pub instances: Vec<Instance>,
    pub mysql_links: Vec<Proxy>,
    /// Empty for Sentinel and Cluster, whose nodes tell the instances their own addresses.
    pub redis_links: Vec<Proxy>,
    /// The drill's own way to MySQL.
    pub pool: MySqlPool,
    naive: bool,
}

impl Rig {
    pub async fn start(options: &Options) -> anyhow::Result<Self> {
        let (mysql, redis) =
            tokio::join!(MySqlServer::start(), RedisServer::start_as(options.topology));
        let pool = MySqlPoolOptions::new()
            .acquire_timeout(Duration::from_secs(10))
            .connect_lazy(&database_url(&mysql, &address(&mysql)))?;
        let mut rig = Self {
            mysql,
            redis,
            instances: Vec::new(),
            mysql_links: Vec::new(),
            redis_links: Vec::new(),
            pool,
            naive: options.baseline,
        };
        rig.restart_mysql().await;
        if rig.naive {
            sqlx::raw_sql(baselines::SCHEMA).execute(&rig.pool).await?;
        }
        for n in 0..options.instances.into() {
            rig.mysql_links.push(Proxy::to(&address(&rig.mysql)).await);
            if options.topology == Topology::Standalone {
                rig.redis_links.push(Proxy::to(&rig.redis.address()).await);
            }
            let instance = rig.launch(n).await;
            rig.instances.push(instance);
        }
        Ok(rig)
    }

    pub async fn restart_mysql(&mut self) {
        self.mysql.restart(MYSQL_OPTIONS).await;
    }

    /// A new process in the place of instance `n`.
    pub async fn launch(&self, n: usize) -> Instance {
        let (program, arguments): (_, &[&str]) = match self.naive {
            true => ("stockade-bench", &["baseline", "multiplexed"]),
            false => ("stockade", &["serve"]),
        };
        let redis_url = match self.redis_links.get(n) {
            Some(link) => format!("redis://{}", link.address),
            None => self.redis.url(),
        };
        let mut command = Instance::command(program);
        command
            .args(arguments)
            .env("STOCKADE_DATABASE_URL", database_url(&self.mysql, &self.mysql_links[n].address))
            .env("STOCKADE_REDIS_URL", redis_url)
            .env("STOCKADE_API_KEYS", KEY);
        Instance::start(&mut command).await
    }
}

fn address(mysql: &MySqlServer) -> String {
    mysql.url().rsplit('@').next().unwrap_or_default().to_owned()
}

fn database_url(mysql: &MySqlServer, through: &str) -> String {
    mysql.url().replace(&address(mysql), through) + "/stockade?ssl-mode=disabled"
}
