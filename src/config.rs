//! Settings. Each is a flag and a variable.

use std::net::SocketAddr;
use std::num::{NonZeroU32, NonZeroUsize};

use anyhow::ensure;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::Args;
use secrecy::{ExposeSecret, SecretSlice, SecretString};

use crate::limits::{HOLD_SECONDS, MIN_KEY_CHARS};
use crate::value::Whole;

#[derive(Args)]
pub struct DatabaseConfig {
    /// mysql://user:password@host:port/database
    #[arg(long, env = "STOCKADE_DATABASE_URL", hide_env_values = true)]
    pub database_url: SecretString,
}

#[derive(Args)]
pub struct StoreConfig {
    #[command(flatten)]
    pub database: DatabaseConfig,

    /// redis://host:port, or rediss:// for TLS
    #[arg(long, env = "STOCKADE_REDIS_URL", hide_env_values = true)]
    pub redis_url: SecretString,

    /// Changes to likes and counters that an instance may hold while MySQL is down
    #[arg(long, env = "STOCKADE_COUNTER_BACKLOG", default_value = "200000")]
    pub counter_backlog: NonZeroUsize,

    #[command(flatten)]
    pub cache: CacheConfig,
}

#[derive(Args)]
pub struct CacheConfig {
    /// How long a product stays cached, less up to a tenth of jitter
    #[arg(long, env = "STOCKADE_PRODUCT_TTL_SECONDS", default_value = "300")]
    pub product_ttl_seconds: NonZeroU32,

    /// The bound on the in-process copy of products; 0 turns it off
    #[arg(long, env = "STOCKADE_PRODUCT_MEMORY_MB", default_value_t = 256)]
    pub product_memory_mb: u32,

    /// The pause before a write's delayed delete
    #[arg(long, env = "STOCKADE_DELETE_DELAY_MS", default_value_t = 500)]
    pub delete_delay_ms: u32,
}

#[derive(Args)]
pub struct ServeConfig {
    #[command(flatten)]
    pub stores: StoreConfig,

    /// Address and port to listen on
    #[arg(long, env = "STOCKADE_LISTEN", default_value = "127.0.0.1:8080", value_parser = address)]
    pub listen: SocketAddr,

    /// Secret keys, comma-separated, 16 characters or more
    #[arg(long, env = "STOCKADE_API_KEYS", hide_env_values = true)]
    api_keys: SecretString,

    /// Keys good for GET only, as for Prometheus
    #[arg(
        long,
        env = "STOCKADE_READ_KEYS",
        hide_env_values = true,
        default_value = "",
        hide_default_value = true
    )]
    read_keys: SecretString,

    /// Follow MySQL's binlog: on, off, or a mysql:// URL with the replication account
    #[arg(long, env = "STOCKADE_BINLOG", hide_env_values = true, default_value = "on")]
    binlog: SecretString,

    /// Lets /v1/cdc take a Standard Webhooks signature in place of a key; base64
    #[arg(long, env = "STOCKADE_CDC_SECRET", hide_env_values = true)]
    cdc_secret: Option<SecretString>,

    /// How long a hold lasts when its request doesn't say
    #[arg(long, env = "STOCKADE_HOLD_SECONDS", default_value = "900")]
    pub hold_seconds: Whole<1, HOLD_SECONDS>,

    /// The least pause between background audits; 0 turns them off
    #[arg(long, env = "STOCKADE_AUDIT_SECONDS", default_value_t = 60)]
    pub audit_seconds: u32,

    /// HTTP worker threads [default: one for each core but one]
    #[arg(long, env = "STOCKADE_WORKERS")]
    pub workers: Option<NonZeroUsize>,
}

impl ServeConfig {
    pub fn api_keys(&self) -> anyhow::Result<Vec<SecretString>> {
        let keys = keys("STOCKADE_API_KEYS", &self.api_keys)?;
        ensure!(!keys.is_empty(), "STOCKADE_API_KEYS: at least one key is needed");
        Ok(keys)
    }

    /// The URL to read the binlog from, unless that is off.
    pub fn binlog_url(&self) -> Option<&str> {
        match self.binlog.expose_secret() {
            "off" => None,
            "on" => Some(self.stores.database.database_url.expose_secret()),
            url => Some(url),
        }
    }

    pub fn cdc_secret(&self) -> anyhow::Result<Option<SecretSlice<u8>>> {
        let Some(secret) = self
            .cdc_secret
            .as_ref()
            .map(ExposeSecret::expose_secret)
            .filter(|text| !text.is_empty())
        else {
            return Ok(None);
        };
        let bytes = BASE64_STANDARD.decode(secret.trim_start_matches("whsec_")).unwrap_or_default();
        ensure!(
            bytes.len() >= MIN_KEY_CHARS,
            "STOCKADE_CDC_SECRET: expected {MIN_KEY_CHARS} or more bytes in base64"
        );
        Ok(Some(bytes.into()))
    }

    pub fn read_keys(&self) -> anyhow::Result<Vec<SecretString>> {
        keys("STOCKADE_READ_KEYS", &self.read_keys)
    }
}

/// Checked here rather than by clap, whose messages quote the value.
fn keys(variable: &str, list: &SecretString) -> anyhow::Result<Vec<SecretString>> {
    let keys = list.expose_secret().split(',').map(str::trim).filter(|key| !key.is_empty());
    keys.map(|key| {
        ensure!(
            key.len() >= MIN_KEY_CHARS && key.bytes().all(|byte| byte.is_ascii_graphic()),
            "{variable}: each key needs {MIN_KEY_CHARS} or more ASCII characters, and no spaces"
        );
        Ok(key.into())
    })
    .collect()
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let resolved = std::net::ToSocketAddrs::to_socket_addrs(text).ok();
    resolved.and_then(|all| all.min()).ok_or("expected host:port")
}
