//! What one race runs on: a database and a Redis of its own, and processes of one subject.

pub mod api;
mod monitor;
mod node;

use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, ensure};
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, MySqlPool};
use stockade_lab::harness::{Instance, RedisServer};
use tokio::process::Command;

pub use self::api::Api;
pub use self::node::Node;
use crate::recipes::{self, Recipe};
use crate::timeline::{Lane, Timeline, Tone};

/// The product, the SKU and the liked item.
pub const ITEM: &str = "teapot";

#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Recipe(Recipe),
    Stockade,
}

impl Subject {
    fn command(self, verb: &str) -> Command {
        let (program, recipe) = match self {
            Self::Recipe(recipe) => (env!("CARGO_BIN_NAME"), Some(<&str>::from(recipe))),
            Self::Stockade => ("stockade", None),
        };
        let mut command = Instance::command(program);
        command.arg(verb).args(recipe).kill_on_drop(true).envs([
            ("STOCKADE_API_KEYS", api::KEY),
            ("STOCKADE_WORKERS", "1"),
            // An audit would repair what the race is meant to show.
            ("STOCKADE_AUDIT_SECONDS", "0"),
        ]);
        command
    }

    /// Stockade sends it behind its writes, and also sends READ COMMITTED.
    fn commit_text(self) -> &'static str {
        if self == Self::Stockade { ";COMMIT" } else { "COMMIT" }
    }

    /// The recipes prepare their statements, so the read itself carries only the id.
    fn load_text(self) -> &'static str {
        if self == Self::Stockade { "FROM products" } else { ITEM }
    }
}

pub struct Rig {
    pub subject: Subject,
    pub timeline: Timeline,
    pub redis: RedisServer,
    /// The lab's own links, through no proxy.
    pub mysql: MySqlPool,
    database_url: String,
}

impl Rig {
    pub async fn new(server_url: &str, subject: Subject) -> anyhow::Result<Self> {
        static DATABASES: AtomicU32 = AtomicU32::new(0);
        let database = format!("lab_{}", DATABASES.fetch_add(1, Ordering::Relaxed));
        let database_url = format!("{server_url}/{database}?ssl-mode=disabled");
        let mut server = MySqlConnection::connect(server_url).await?;
        server.execute(AssertSqlSafe(format!("CREATE DATABASE {database}"))).await?;
        let mysql = MySqlPool::connect(&database_url).await?;
        if subject == Subject::Stockade {
            let mut migrate = subject.command("migrate");
            let migrated = migrate.env("STOCKADE_DATABASE_URL", &database_url).output().await;
            let migrated =
                migrated.context("can't run `stockade`, which belongs beside the lab")?;
            ensure!(migrated.status.success(), "{}", String::from_utf8_lossy(&migrated.stderr));
        } else {
            mysql.execute(recipes::SCHEMA).await?;
        }
        let (redis, timeline) = (RedisServer::start().await, Timeline::new());
        monitor::start(&redis.address(), timeline.clone()).await?;
        Ok(Self { subject, timeline, redis, mysql, database_url })
    }

    /// Two instances, of which A does a recipe's background work.
    pub async fn start_pair(&self) -> anyhow::Result<(Node, Node)> {
        tokio::try_join!(Node::start(self, Lane::A, true), Node::start(self, Lane::B, false))
    }

    /// Kills a node, and starts it again as a supervisor would.
    pub async fn crash(&self, node: &mut Node) -> anyhow::Result<()> {
        node.kill().await;
        *node = Node::start(self, node.lane, true).await?;
        self.timeline.record(node.lane, Tone::Plain, "Is started again");
        Ok(())
    }

    pub async fn restart_redis(&mut self) -> anyhow::Result<()> {
        self.redis.restart().await;
        monitor::start(&self.redis.address(), self.timeline.clone()).await
    }

    /// Records a step that the lab takes.
    pub fn step(&self, text: impl Into<String>) {
        self.timeline.record(Lane::Lab, Tone::Plain, text);
    }

    fn mysql_address(&self) -> &str {
        self.database_url.split(['@', '/']).nth(3).expect("the harness's URL has a user")
    }
}
