//! One process of a Redis deployment: a primary, a replica or a sentinel.

use std::time::Duration;

use redis::{Client, ClientTlsConfig, FromRedisValue, InfoDict, RedisResult, TlsCertificates};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Certificates, eventually, free_port, signal, spawn};

/// For asking what a node is, which one that is frozen never answers.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct RedisNode {
    pub(super) port: u16,
    /// Its name in a cluster, or among sentinels.
    pub(super) id: String,
    pub(super) options: Vec<String>,
    client: Client,
    /// Killed when dropped, frozen or not, and ahead of its folder.
    process: Option<Child>,
    folder: TempDir,
}

impl RedisNode {
    /// Not yet running.
    pub(super) fn new(tls: Option<&Certificates>) -> Self {
        let port = free_port();
        let folder = TempDir::new().unwrap();
        let client = match tls.map(|tls| tls.files().map(|file| std::fs::read(file).unwrap())) {
            None => Client::open(format!("redis://127.0.0.1:{port}")),
            Some([ca, client_cert, client_key]) => {
                let client_tls = Some(ClientTlsConfig { client_cert, client_key });
                let certificates = TlsCertificates { client_tls, root_cert: Some(ca) };
                Client::build_with_tls(format!("rediss://127.0.0.1:{port}"), certificates)
            }
        };
        let node = Self {
            client: client.unwrap(),
            port,
            id: format!("{port:040}"),
            options: vec![],
            process: None,
            folder,
        };
        node.configure("bind 127.0.0.1");
        node.configure(&match tls.map(Certificates::files) {
            None => format!("port {port}"),
            Some([ca, cert, key]) => format!(
                "port 0\ntls-port {port}\ntls-replication yes\ntls-cluster yes\n\
                 tls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}"
            ),
        });
        node
    }

    pub(super) fn configure(&self, lines: &str) {
        let before = std::fs::read_to_string(self.folder.path().join("redis.conf"));
        self.write("redis.conf", &format!("{}{lines}\n", before.unwrap_or_default()));
    }

    pub(super) fn write(&self, file: &str, text: &str) {
        std::fs::write(self.folder.path().join(file), text).unwrap();
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// `REDIS_SERVER` may name another program, such as `valkey-server`.
    pub(super) async fn start(&mut self) {
        let mut server =
            Command::new(std::env::var("REDIS_SERVER").unwrap_or("redis-server".into()));
        server.current_dir(self.folder.path()).arg(self.folder.path().join("redis.conf"));
        self.process = Some(spawn(server.args(&self.options)));
        eventually(async || self.attempt::<String>(&["PING"]).await.is_ok()).await;
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub async fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().await.unwrap();
        }
    }

    pub fn signal(&self, name: &str) {
        self.process.iter().for_each(|process| signal(process, name));
    }

    pub async fn run<T: FromRedisValue>(&self, command: &[&str]) -> T {
        loop {
            match self.attempt(command).await {
                // A replica's sync is in the way of a `SAVE`.
                Err(error) if error.to_string().contains("save already in progress") => {}
                reply => return reply.unwrap(),
            }
        }
    }

    pub async fn attempt<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        let patient = redis::AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_connection_timeout(None);
        let mut connection =
            self.client.get_multiplexed_async_connection_with_config(&patient).await?;
        redis::cmd(command[0]).arg(&command[1..]).query_async(&mut connection).await
    }

    /// `None` from a node that is down or frozen.
    pub(super) async fn ask<T: FromRedisValue>(&self, command: &[&str]) -> Option<T> {
        tokio::time::timeout(PATIENCE, self.attempt(command)).await.ok()?.ok()
    }

    /// Whether `INFO replication` or `CLUSTER INFO` has a field with this value.
    pub(super) async fn says(&self, command: [&str; 2], field: &str, value: &str) -> bool {
        let info = self.ask::<InfoDict>(&command).await;
        info.and_then(|info| info.get::<String>(field)).is_some_and(|found| found == value)
    }

    pub async fn is_primary(&self) -> bool {
        self.says(["INFO", "replication"], "role", "master").await
    }

    /// Whether it is a replica that is linked to its primary.
    pub async fn is_following(&self) -> bool {
        self.says(["INFO", "replication"], "master_link_status", "up").await
    }
}
