//! Settings. Each is a flag and a variable.

use std::net::SocketAddr;
use std::num::{NonZeroU32, NonZeroUsize};

use anyhow::ensure;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::Args;
use secrecy::{ExposeSecret, SecretSlice, SecretString};

use crate::limits::{HOLD_SECONDS, MIN_KEY_CHARS};
use crate::value::{Quantity, Whole};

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

    /// MySQL settings to put up with although a crash can then lose acknowledged writes
    #[arg(long, env = "STOCKADE_ALLOW_UNSAFE", value_delimiter = ',')]
    pub allow_unsafe: Vec<Durability>,

    /// redis://host:port, redis+sentinel://hosts/name or redis+cluster://hosts; rediss for TLS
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

    #[command(flatten)]
    pub frontends: FrontendConfig,

    /// How long finished reservations, idempotency keys, history and events are kept
    #[arg(long, env = "STOCKADE_RETENTION_DAYS", default_value = "400")]
    pub retention_days: Whole<1, 36_500>,

    /// How long a hold lasts when its request doesn't say
    #[arg(long, env = "STOCKADE_HOLD_SECONDS", default_value = "900")]
    pub hold_seconds: Whole<1, HOLD_SECONDS>,

    /// The least pause between background audits; 0 turns them off
    #[arg(long, env = "STOCKADE_AUDIT_SECONDS", default_value_t = 60)]
    pub audit_seconds: u32,

    /// HTTP worker threads [default: one for each core]
    #[arg(long, env = "STOCKADE_WORKERS")]
    pub workers: Option<NonZeroUsize>,
}

#[derive(Args)]
pub struct TokenConfig {
    /// HS256 secret for shopper tokens, 16 characters or more; without it, no token is accepted
    #[arg(long, env = "STOCKADE_TOKEN_SECRET", hide_env_values = true)]
    token_secret: Option<SecretString>,
}

impl TokenConfig {
    pub fn secret(&self) -> anyhow::Result<Option<&[u8]>> {
        let secret = self.token_secret.as_ref().map(|secret| secret.expose_secret().as_bytes());
        let secret = secret.filter(|secret| !secret.is_empty());
        ensure!(
            secret.is_none_or(|secret| secret.len() >= MIN_KEY_CHARS),
            "STOCKADE_TOKEN_SECRET: it needs {MIN_KEY_CHARS} or more characters"
        );
        Ok(secret)
    }
}

#[derive(Args)]
pub struct FrontendConfig {
    #[command(flatten)]
    pub tokens: TokenConfig,

    /// Open products, availability and like counts to anyone
    #[arg(long, env = "STOCKADE_PUBLIC_READS", default_value_t = false, num_args = 0..=1, default_missing_value = "true", action = clap::ArgAction::Set)]
    pub public_reads: bool,

    /// Origins whose pages may call, comma-separated; a port may be `*`, and so may the whole
    #[arg(long, env = "STOCKADE_CORS_ORIGINS", default_value = "", hide_default_value = true)]
    pub cors_origins: Origins,

    /// The longest hold that a shopper may ask for
    #[arg(long, env = "STOCKADE_SHOPPER_HOLD_SECONDS", default_value = "900")]
    pub shopper_hold_seconds: Whole<1, HOLD_SECONDS>,

    /// The most units that a shopper may have on hold at once
    #[arg(long, env = "STOCKADE_SHOPPER_UNITS", default_value = "20")]
    pub shopper_units: Quantity,

    /// Requests a second for each shopper on each instance, with bursts of five seconds' worth
    #[arg(long, env = "STOCKADE_SHOPPER_RATE", default_value = "20")]
    pub shopper_rate: NonZeroU32,
}

/// As browsers write them in `Origin`, but for the wildcards.
#[derive(Clone)]
pub struct Origins(pub Vec<String>);

impl std::str::FromStr for Origins {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let origin = |given: &str| {
            let any_port = given.strip_suffix(":*");
            let url = url::Url::parse(any_port.unwrap_or(given)).ok();
            let bare = url.filter(|url| matches!(url.path(), "" | "/") && url.query().is_none());
            match bare.as_ref().and_then(|url| Some((url, url.host_str()?))) {
                _ if given == "*" => Ok(given.to_owned()),
                Some((url, host)) if !host.contains('*') => {
                    let port =
                        any_port.map(|_| ":*".into()).or(url.port().map(|port| format!(":{port}")));
                    Ok(format!("{}://{host}{}", url.scheme(), port.unwrap_or_default()))
                }
                _ => Err(format!("`{given}` is not an origin, such as https://shop.example")),
            }
        };
        let given = list.split(',').map(str::trim).filter(|given| !given.is_empty());
        given.map(origin).collect::<Result<_, _>>().map(Self)
    }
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

/// A setting of MySQL without which a commit may not be on disk when it is acknowledged.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, strum::Display)]
#[value(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Durability {
    InnodbFlushLogAtTrxCommit,
    SyncBinlog,
}
