//! A shop for each test: its own database, its own Redis, and instances of the real binary.

mod client;
mod instance;
mod tokens;

pub use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection};
pub use stockade_lab::harness::{
    Certificates, Fate, MySqlServer, Proxy, RedisNode, RedisServer, Topology, Trap, eventually,
};

pub use self::client::{Call, Client, KEY, READ_KEY, Reply, insist, lines};
pub use self::instance::Instance;
pub use self::tokens::{TOKEN_SECRET, now_seconds, sign, token};

pub struct Shop {
    /// The MySQL server's URL, without a database.
    pub server_url: String,
    pub database: String,
    pub redis: RedisServer,
}

impl Shop {
    /// On the MySQL server that the tests share, and the kind of Redis that they are pointed at.
    pub async fn new() -> Self {
        Self::with_redis(chosen_topology()).await
    }

    /// For a test that needs Redis to have one address, as a proxy does.
    pub async fn standalone() -> Self {
        Self::with_redis(Topology::Standalone).await
    }

    pub async fn with_redis(topology: Topology) -> Self {
        let shared = std::env::var("STOCKADE_TEST_MYSQL").expect("run the tests with ./dev test");
        Self::open(shared, topology).await
    }

    pub async fn on(server_url: String) -> Self {
        Self::open(server_url, chosen_topology()).await
    }

    async fn open(server_url: String, topology: Topology) -> Self {
        let database = format!("test_{}", uuid::Uuid::now_v7().simple());
        let mut server = MySqlConnection::connect(&server_url).await.unwrap();
        server.execute(AssertSqlSafe(format!("CREATE DATABASE {database}"))).await.unwrap();
        Self { server_url, database, redis: RedisServer::start_as(topology).await }
    }

    pub fn database_url(&self) -> String {
        format!("{}/{}?ssl-mode=disabled", self.server_url, self.database)
    }

    /// A proxy to MySQL, and the setting that sends an instance through it.
    pub async fn mysql_proxy(&self) -> (Proxy, (&'static str, String)) {
        let address = self.server_url.rsplit_once('@').unwrap().1;
        let proxy = Proxy::to(address).await;
        let url = self.database_url().replace(address, &proxy.address);
        (proxy, ("STOCKADE_DATABASE_URL", url))
    }

    pub async fn redis_proxy(&self) -> (Proxy, (&'static str, String)) {
        let proxy = Proxy::to(&self.redis.address()).await;
        let url = format!("redis://{}", proxy.address);
        (proxy, ("STOCKADE_REDIS_URL", url))
    }

    pub fn command(&self, arguments: &[&str]) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_stockade"));
        command
            .args(arguments)
            .env_clear()
            .env("STOCKADE_DATABASE_URL", self.database_url())
            .env("STOCKADE_REDIS_URL", self.redis.url())
            .env("STOCKADE_LISTEN", "127.0.0.1:0")
            .env("STOCKADE_API_KEYS", KEY)
            .env("STOCKADE_READ_KEYS", READ_KEY)
            .env("STOCKADE_TOKEN_SECRET", TOKEN_SECRET)
            .kill_on_drop(true);
        command
    }

    pub async fn start(&self) -> Instance {
        self.start_with([]).await
    }

    pub async fn start_with<const N: usize>(&self, settings: [(&str, String); N]) -> Instance {
        Instance::start(self.command(&["serve"]).envs(settings)).await
    }

    /// Sees that these settings stop the start, with one line that has the cause in it.
    pub async fn refuses<const N: usize>(&self, settings: [(&str, String); N], cause: &str) {
        let output = self.command(&["serve"]).envs(settings).output();
        let output = tokio::time::timeout(std::time::Duration::from_secs(30), output).await;
        let output = output.unwrap_or_else(|_| panic!("it started in spite of: {cause}")).unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), message.lines().count()), (Some(2), 1), "{message}");
        assert!(message.contains(cause), "{message}");
    }

    pub async fn start_two(&self) -> [Instance; 2] {
        tokio::join!(self.start(), self.start()).into()
    }

    pub async fn connect(&self) -> MySqlConnection {
        MySqlConnection::connect(&self.database_url()).await.unwrap()
    }

    /// Runs statements. The connection comes back, with any transaction that they left open.
    pub async fn sql(&self, statements: &str) -> MySqlConnection {
        let mut connection = self.connect().await;
        connection.execute(AssertSqlSafe(statements)).await.unwrap();
        connection
    }

    pub async fn number(&self, query: &str) -> i64 {
        let query = format!("SELECT CAST(({query}) AS SIGNED)");
        let number: Option<i64> = sqlx::query_scalar(AssertSqlSafe(query))
            .fetch_one(&mut self.connect().await)
            .await
            .unwrap();
        number.unwrap_or(0)
    }

    /// Waits until no delayed delete is owed.
    pub async fn outbox_drained(&self) {
        eventually(async || self.number("SELECT COUNT(*) FROM product_outbox").await == 0).await;
    }

    /// Ends a test: the books must be in order, whatever it did.
    pub async fn audit(&self) {
        let output = self.command(&["audit"]).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

fn chosen_topology() -> Topology {
    let name = std::env::var("STOCKADE_TEST_REDIS").unwrap_or("standalone".into());
    clap::ValueEnum::from_str(&name, true)
        .expect("STOCKADE_TEST_REDIS is standalone, sentinel or cluster")
}

/// For tests of what must hold without the binlog's help.
pub fn no_binlog() -> (&'static str, String) {
    ("STOCKADE_BINLOG", "off".into())
}

/// Runs `count` things at once.
pub async fn crowd<F: Future>(count: usize, each: impl FnMut(usize) -> F) -> Vec<F::Output> {
    futures_util::future::join_all((0..count).map(each)).await
}

pub fn with_status(replies: &[Reply], status: u16) -> usize {
    replies.iter().filter(|reply| reply.status == status).count()
}

/// A file of real data, which isn't part of the project. Tests that need one are `#[ignore]`d,
/// and `./dev test` includes them when `STOCKADE_TEST_DATA` names the folder.
pub fn real_data(name: &str) -> std::path::PathBuf {
    std::path::Path::new(&std::env::var("STOCKADE_TEST_DATA").unwrap()).join(name)
}
