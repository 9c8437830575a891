//! Redis: one multiplexed connection that everyone shares, replaced in the background when it fails.
//!
//! A call that times out may still run, so every script must be safe to run twice.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use deadpool_redis::{Connection, Manager, Pool, PoolError};
use parking_lot::RwLock;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, ErrorKind, FromRedisValue, IntoConnectionInfo, RedisError, RedisResult,
    ScriptInvocation,
};
use tokio::time::sleep;

use super::Health;
use super::tasks::Tasks;

const CONNECT_DEADLINE: Duration = Duration::from_secs(1);
/// The longest that a Redis that hangs can hold up a batch; later ones then go around it.
const REPLY_DEADLINE: Duration = Duration::from_millis(500);
const PROBE_EVERY: Duration = Duration::from_millis(200);

/// A script from the `lua` folder, compiled into the binary.
macro_rules! script {
    ($path:literal) => {
        std::sync::LazyLock::new(|| {
            ::redis::Script::new(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/lua/", $path)))
        })
    };
}
pub(crate) use script;

pub type Script = std::sync::LazyLock<redis::Script>;

/// A script's argument with a shape.
pub fn json(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("arguments have string keys")
}

#[derive(Clone)]
pub struct Redis {
    pool: Pool,
    /// Held rather than checked out for each call, since the pool pings on every checkout.
    shared: Arc<RwLock<Option<(MultiplexedConnection, Instant)>>>,
    pub health: Health,
}

impl Redis {
    /// Fails for a wrong URL or password. A Redis that can't be reached is only waited for.
    pub async fn open(url: &str, tasks: &Tasks) -> anyhow::Result<Self> {
        let Ok(address) = url.into_connection_info() else {
            bail!("expected redis://[user:password@]host:port[/db], or rediss:// for TLS");
        };
        let address = address.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let deadlines = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_DEADLINE))
            .set_response_timeout(Some(REPLY_DEADLINE));
        let redis = Self {
            pool: Pool::builder(Manager::new_with_config(address, deadlines)?).build()?,
            shared: Arc::default(),
            health: Health::new("redis"),
        };
        match redis.probe().await {
            Err(error) if is_refusal(&error) => bail!("Redis refused the connection: {error}"),
            first => redis.health.report(&first),
        }

        let watched = redis.clone();
        tasks.chore(async move {
            loop {
                sleep(PROBE_EVERY).await;
                watched.health.report(&watched.probe().await);
            }
        });
        Ok(redis)
    }

    pub async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> RedisResult<T> {
        self.note(script.invoke_async(&mut self.connection()?).await)
    }

    /// How long the link has been up without a break.
    pub fn link_age(&self) -> Duration {
        self.shared.read().as_ref().map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }

    async fn probe(&self) -> RedisResult<()> {
        let ping = redis::cmd("PING");
        if let Ok(mut connection) = self.connection() {
            let pong = ping.exec_async(&mut connection).await;
            return pong.inspect_err(|_| *self.shared.write() = None);
        }
        let mut connection = self.connect().await?;
        ping.exec_async(&mut connection).await?;
        *self.shared.write() = Some((connection, Instant::now()));
        Ok(())
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        match self.pool.get().await {
            Ok(connection) => Ok(Connection::take(connection)),
            Err(PoolError::Backend(error)) => Err(error),
            Err(error) => Err(std::io::Error::other(error).into()),
        }
    }

    fn connection(&self) -> RedisResult<MultiplexedConnection> {
        let connection = self.shared.read().as_ref().map(|(connection, _)| connection.clone());
        connection.ok_or_else(|| (ErrorKind::Io, "Redis is down").into())
    }

    /// After a failure of the link, calls fail at once until a probe has a new one.
    fn note<T>(&self, result: RedisResult<T>) -> RedisResult<T> {
        if let Err(error) = &result {
            metrics::counter!("stockade_redis_errors_total").increment(1);
            if error.is_io_error() || error.is_unrecoverable_error() {
                *self.shared.write() = None;
                self.health.report(&result);
            }
        }
        result
    }
}

/// Whether Redis answered, and no amount of waiting will change its answer.
fn is_refusal(error: &RedisError) -> bool {
    let passing = matches!(error.code(), Some("LOADING" | "BUSY" | "MASTERDOWN" | "MISCONF"));
    !(error.is_io_error() || passing)
}
