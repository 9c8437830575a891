//! One Redis process: connecting to it, and looking at what it is.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use deadpool_redis::{Manager, Pool, PoolError};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionInfo, InfoDict, RedisError, RedisResult};
use xxhash_rust::xxh3::xxh3_64;

const CONNECT_DEADLINE: Duration = Duration::from_secs(1);
/// The longest that a node that hangs can hold up a batch; later ones then go around it.
const CALL_DEADLINE: Duration = Duration::from_millis(500);

/// Held rather than checked out for each call, since a pool pings on every checkout.
pub struct Connection {
    pub shared: MultiplexedConnection,
    pub address: ConnectionInfo,
    cut: AtomicBool,
}

/// A node that takes writes.
#[derive(Clone)]
pub struct Primary {
    pub connection: Arc<Connection>,
    pub identity: Arc<str>,
}

impl Connection {
    pub async fn open(address: ConnectionInfo) -> RedisResult<Arc<Self>> {
        let pool = Pool::builder(Manager::new_with_config(address.clone(), settings())?).build();
        let shared = match pool.map_err(io::Error::other)?.get().await {
            Ok(connection) => deadpool_redis::Connection::take(connection),
            Err(PoolError::Backend(error)) => return Err(error),
            Err(error) => return Err(io::Error::other(error).into()),
        };
        Ok(Arc::new(Self { shared, address, cut: AtomicBool::new(false) }))
    }

    pub fn cut(&self) {
        self.cut.store(true, Ordering::Relaxed);
    }

    pub fn is_cut(&self) -> bool {
        self.cut.load(Ordering::Relaxed)
    }

    /// `None` for a replica.
    pub async fn as_primary(self: &Arc<Self>, in_cluster: bool) -> RedisResult<Option<Primary>> {
        // INFO is answered while Redis is still loading its data, and PING isn't.
        let mut look = redis::pipe();
        look.cmd("PING").ignore().cmd("INFO").arg(("server", "replication", "cluster"));
        let (info,): (InfoDict,) = look.query_async(&mut self.shared.clone()).await?;
        let [role, clustered, run_id, replication_id] =
            ["role", "cluster_enabled", "run_id", "master_replid"]
                .map(|field| info.get::<String>(field).unwrap_or_default());
        if role.is_empty() {
            return Err(misconfigured("it is a sentinel, which needs redis+sentinel://"));
        }
        if clustered == "1" && !in_cluster {
            return Err(misconfigured("it is part of a cluster, which needs redis+cluster://"));
        }
        let identity = format!("{:x}", xxh3_64((run_id + &replication_id).as_bytes())).into();
        Ok((role == "master").then(|| Primary { connection: self.clone(), identity }))
    }
}

/// Replies have no deadline of their own: `in_time` puts one on a whole call.
pub fn settings() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_DEADLINE))
        .set_response_timeout(None)
}

pub async fn in_time<T>(call: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, "Redis did not answer in time");
    tokio::time::timeout(CALL_DEADLINE, call).await.map_err(late)?
}

pub fn misconfigured(how: &'static str) -> RedisError {
    (redis::ErrorKind::InvalidClientConfig, how).into()
}

/// Whether the connection is broken, or its node is no longer the place for the key.
pub fn is_lost(error: &RedisError) -> bool {
    error.is_io_error()
        || error.is_unrecoverable_error()
        || matches!(error.code(), Some("MOVED" | "READONLY" | "CLUSTERDOWN"))
}

/// Whether the node answered, and no amount of waiting will change its answer.
pub fn is_refusal(error: &RedisError) -> bool {
    let text = error.to_string();
    let passing = ["LOADING", "BusyLoading", "BUSY", "MASTERDOWN", "MasterDown", "MISCONF"];
    text.contains("certificate")
        || !(error.is_io_error() || passing.iter().any(|code| text.contains(code)))
}
