//! A MySQL server of one's own.

use sqlx::{Connection, MySqlConnection};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{eventually, free_port, spawn};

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

    pub fn url(&self) -> String {
        let password = std::fs::read_to_string(self.folder.path().join("password"));
        format!("mysql://stockade:{}@127.0.0.1:{}", password.unwrap_or_default(), self.port)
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
        let mut connection = MySqlConnection::connect(&self.url()).await.unwrap();
        let query = sqlx::AssertSqlSafe(format!("SHOW GLOBAL STATUS LIKE '{name}'"));
        let (_, value): (String, String) =
            sqlx::query_as(query).fetch_one(&mut connection).await.unwrap();
        value.parse().unwrap()
    }
}
