//! Real Redis and MySQL servers that a test may stop, wipe and restart.

use std::process::Stdio;
use std::sync::atomic::{AtomicU32, Ordering};

use redis::FromRedisValue;
use sqlx::{Connection, MySqlConnection};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::eventually;

/// From below the ephemeral range, so that no client socket takes it while its server is down.
fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next =
        || 10_000 + (std::process::id() * 500 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 9_000;
    let is_free = |port: &u16| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok();
    std::iter::repeat_with(|| next() as u16).find(is_free).unwrap()
}

pub fn signal(process: &Child, name: &str) {
    let kill = format!("kill -{name} {}", process.id().unwrap());
    assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

fn spawn(command: &mut Command) -> Child {
    command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap()
}

pub struct RedisServer {
    port: u16,
    process: Option<Child>,
    folder: TempDir,
}

impl RedisServer {
    pub async fn start() -> Self {
        let mut server = Self { port: free_port(), process: None, folder: TempDir::new().unwrap() };
        server.restart().await;
        server
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub async fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().await.unwrap();
        }
    }

    /// Comes back with what the last `SAVE` wrote, or empty.
    pub async fn restart(&mut self) {
        self.kill().await;
        let options =
            ["--bind", "127.0.0.1", "--port", &self.port.to_string(), "--save", "", "--dir"];
        self.process =
            Some(spawn(Command::new("redis-server").args(options).arg(self.folder.path())));
        eventually(async || self.attempt::<String>(&["PING"]).await.is_ok()).await;
    }

    pub fn signal(&self, name: &str) {
        signal(self.process.as_ref().unwrap(), name);
    }

    pub async fn run<T: FromRedisValue>(&self, command: &[&str]) -> T {
        self.attempt(command).await.unwrap()
    }

    pub async fn keys(&self, pattern: &str) -> Vec<String> {
        self.run(&["KEYS", pattern]).await
    }

    async fn attempt<T: FromRedisValue>(&self, command: &[&str]) -> redis::RedisResult<T> {
        let client = redis::Client::open(format!("redis://{}", self.address()))?;
        let patient = redis::AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_connection_timeout(None);
        let mut connection = client.get_multiplexed_async_connection_with_config(&patient).await?;
        redis::cmd(command[0]).arg(&command[1..]).query_async(&mut connection).await
    }
}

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
        let mut dev = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/dev"));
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
