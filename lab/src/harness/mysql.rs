//! A MySQL server of one's own.

use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, Row};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{eventually, free_port, signal, spawn};

/// For tests that stop MySQL, change its settings or read its counters.
pub struct MySqlServer {
    port: u16,
    process: Option<Child>,
    folder: TempDir,
}

impl MySqlServer {
    pub async fn start() -> Self {
        let mut server = Self { port: free_port(), process: None, folder: TempDir::new().unwrap() };
        server.restart(&[]).await;
        server
    }

    /// A server that replicates what this one does from now on, and has the same account.
    pub async fn start_replica(&self) -> Self {
        let mut replica =
            Self { port: free_port(), process: None, folder: TempDir::new().unwrap() };
        let [ours, theirs] = [self, &replica].map(|server| server.folder.path().join("password"));
        let password = std::fs::read_to_string(ours).unwrap();
        std::fs::write(theirs, &password).unwrap();
        let id = format!("--server-id={}", replica.port);
        replica.restart(&[&id, "--log-slave-updates", "--read-only"]).await;

        let (file, offset) = self.binlog_end().await;
        let source = format!(
            "SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}, SOURCE_USER = 'stockade', \
             SOURCE_PASSWORD = '{password}', SOURCE_LOG_FILE = '{file}', SOURCE_LOG_POS = {offset}",
            self.port
        );
        let change = match self.is_mariadb().await {
            true => format!("MASTER TO {}", source.replace("SOURCE", "MASTER")),
            false => format!("REPLICATION SOURCE TO {source}, GET_SOURCE_PUBLIC_KEY = 1"),
        };
        replica.sql(&format!("CHANGE {change}; START REPLICA")).await;
        replica
    }

    pub async fn catch_up_with(&self, primary: &Self) {
        let (file, offset) = primary.binlog_end().await;
        let wait = format!("SELECT MASTER_POS_WAIT('{file}', {offset}, 30)");
        let waited = self.connect().await.fetch_one(AssertSqlSafe(wait)).await.unwrap();
        assert!(waited.get::<i64, _>(0) >= 0, "the replica is still behind");
    }

    pub async fn promote(&self) {
        self.sql("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF").await;
    }

    async fn binlog_end(&self) -> (String, u64) {
        let logs = self.connect().await.fetch_all("SHOW BINARY LOGS").await.unwrap();
        logs.last().map(|log| (log.get(0), log.get(1))).unwrap()
    }

    async fn is_mariadb(&self) -> bool {
        let version = self.connect().await.fetch_one("SELECT VERSION()").await.unwrap();
        version.get::<&str, _>(0).contains("MariaDB")
    }

    async fn connect(&self) -> MySqlConnection {
        MySqlConnection::connect(&self.url()).await.unwrap()
    }

    pub async fn sql(&self, statements: &str) {
        self.connect().await.execute(AssertSqlSafe(statements)).await.unwrap();
    }

    pub fn signal(&self, name: &str) {
        signal(self.process.as_ref().unwrap(), name);
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        let password = std::fs::read_to_string(self.folder.path().join("password"));
        format!("mysql://stockade:{}@{}", password.unwrap_or_default(), self.address())
    }

    pub async fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().await.unwrap();
        }
    }

    pub async fn restart(&mut self, options: &[&str]) {
        self.kill().await;
        let mut dev = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../dev"));
        dev.arg("mysqld").arg(self.folder.path()).arg(self.port.to_string()).args(options);
        self.process = Some(spawn(&mut dev));
        eventually(async || MySqlConnection::connect(&self.url()).await.is_ok()).await;
    }

    /// One of the server's own status counters.
    pub async fn counter(&self, name: &str) -> i64 {
        let mut connection = self.connect().await;
        let query = AssertSqlSafe(format!("SHOW GLOBAL STATUS LIKE '{name}'"));
        let (_, value): (String, String) =
            sqlx::query_as(query).fetch_one(&mut connection).await.unwrap();
        value.parse().unwrap()
    }
}
