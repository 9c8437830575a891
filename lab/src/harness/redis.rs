//! A Redis of one's own.

use redis::FromRedisValue;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{eventually, free_port, signal, spawn};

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
