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
    AsyncConnectionConfig, ConnectionInfo, ErrorKind, FromRedisValue, InfoDict, IntoConnectionInfo,
    ProtocolVersion, PushInfo, PushKind, RedisError, RedisResult, ScriptInvocation, Value,
};
use tokio::time::sleep;
use xxhash_rust::xxh3::xxh3_64;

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
    address: ConnectionInfo,
    pool: Pool,
    /// Held rather than checked out for each call, since the pool pings on every checkout.
    shared: Arc<RwLock<Option<Link>>>,
    pub health: Health,
}

#[derive(Clone)]
pub struct Link {
    connection: MultiplexedConnection,
    /// The node's run id and replication id. With other ones, it may have other data.
    pub node: Arc<str>,
    since: Instant,
}

/// A link of its own, on which messages arrive.
pub struct Subscription(MultiplexedConnection);

impl Subscription {
    pub async fn ping(&mut self) -> RedisResult<()> {
        redis::cmd("PING").exec_async(&mut self.0).await
    }
}

fn deadlines() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_DEADLINE))
        .set_response_timeout(Some(REPLY_DEADLINE))
}

impl Redis {
    /// Fails for a wrong URL or password. A Redis that can't be reached is only waited for.
    pub async fn open(url: &str, tasks: &Tasks) -> anyhow::Result<Self> {
        let Ok(address) = url.into_connection_info() else {
            bail!("expected redis://[user:password@]host:port[/db], or rediss:// for TLS");
        };
        let address = address.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let redis = Self {
            pool: Pool::builder(Manager::new_with_config(address.clone(), deadlines())?).build()?,
            address,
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

    pub fn link(&self) -> RedisResult<Link> {
        self.shared.read().clone().ok_or_else(|| (ErrorKind::Io, "Redis is down").into())
    }

    /// How long the link has been up without a break.
    pub fn link_age(&self) -> Duration {
        self.shared.read().as_ref().map_or(Duration::ZERO, |link| link.since.elapsed())
    }

    pub async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> RedisResult<T> {
        self.run_on(self.link()?, script).await
    }

    /// For a script that must reach the node that the link names.
    pub async fn run_on<T: FromRedisValue>(
        &self,
        mut link: Link,
        script: &ScriptInvocation<'_>,
    ) -> RedisResult<T> {
        self.note(script.invoke_async(&mut link.connection).await)
    }

    pub async fn get<T: FromRedisValue>(&self, key: &str) -> RedisResult<T> {
        self.note(redis::cmd("GET").arg(key).query_async(&mut self.link()?.connection).await)
    }

    /// One step of `SCAN`: the next cursor, and keys that match.
    pub async fn scan(&self, cursor: u64, pattern: &str) -> RedisResult<(u64, Vec<String>)> {
        let mut step = redis::cmd("SCAN");
        step.arg((cursor, "MATCH", pattern, "COUNT", 1_000));
        self.note(step.query_async(&mut self.link()?.connection).await)
    }

    /// `hear` is called for each message before any later reply on the link is seen.
    pub async fn subscribe(
        &self,
        channel: &str,
        hear: impl Fn(&str) + Send + Sync + 'static,
    ) -> RedisResult<Subscription> {
        let on_push = move |push: PushInfo| {
            if let (PushKind::Message, Some(Value::BulkString(message))) =
                (push.kind, push.data.get(1))
            {
                hear(&String::from_utf8_lossy(message));
            }
            Ok::<(), ()>(())
        };
        let settings = self.address.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        let client = redis::Client::open(self.address.clone().set_redis_settings(settings))?;
        let mut connection = client
            .get_multiplexed_async_connection_with_config(&deadlines().set_push_sender(on_push))
            .await?;
        connection.subscribe(channel).await?;
        Ok(Subscription(connection))
    }

    async fn probe(&self) -> RedisResult<()> {
        let (mut connection, since) = match self.link() {
            Ok(link) => (link.connection, link.since),
            Err(_) => (self.connect().await?, Instant::now()),
        };
        // INFO is answered while Redis is still loading its data, and PING isn't.
        let mut look = redis::pipe();
        look.cmd("PING").ignore().cmd("INFO").arg(("server", "replication"));
        let link = look.query_async(&mut connection).await.map(|(info,): (InfoDict,)| {
            let node = ["run_id", "master_replid"]
                .map(|field| info.get::<String>(field).unwrap_or_default());
            Link {
                connection,
                node: format!("{:x}", xxh3_64(node.concat().as_bytes())).into(),
                since,
            }
        });
        *self.shared.write() = link.as_ref().ok().cloned();
        link.map(drop)
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        match self.pool.get().await {
            Ok(connection) => Ok(Connection::take(connection)),
            Err(PoolError::Backend(error)) => Err(error),
            Err(error) => Err(std::io::Error::other(error).into()),
        }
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
    let passing = ["LOADING", "BusyLoading", "BUSY", "MASTERDOWN", "MasterDown", "MISCONF"];
    let passing = passing.iter().any(|code| error.to_string().contains(code));
    !(error.is_io_error() || passing)
}
