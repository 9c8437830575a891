//! Redis, whether one server, Sentinel or Cluster. Each shard of the keys has a link to its primary:
//! one multiplexed connection a node, which everyone shares and `watch` keeps current.
//!
//! A call goes to the node that its link names and to no other: a redirect is a failure. So the
//! node that answers is always one whose identity has been looked at.
//!
//! A call that times out may still run, so every script must be safe to run twice.

mod link;
mod node;
mod subscription;
mod topology;
mod url;
mod watch;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use redis::aio::ConnectionLike;
use redis::{
    Arg, Cmd, ErrorKind, FromRedisValue, Pipeline, RedisFuture, RedisResult, ScriptInvocation,
    Value,
};

pub use self::link::Link;
pub use self::subscription::Subscription;
use self::watch::Watch;
use super::Health;
use super::keys::{Keys, SHARDS, Shard};
use super::tasks::Tasks;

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
    /// By shard.
    links: Arc<RwLock<[Option<Link>; SHARDS]>>,
    /// Up while every shard has a link.
    pub health: Health,
}

impl Redis {
    /// Fails for a wrong URL, password or certificate. A Redis that can't be reached is only
    /// waited for.
    pub async fn open(url: &str, keys: &Keys, tasks: &Tasks) -> anyhow::Result<Self> {
        let redis = Self { links: Arc::default(), health: Health::new("redis") };
        let watch = Watch::start(url::parse(url, keys)?, redis.clone()).await?;
        tasks.chore(watch.keep_watching());
        Ok(redis)
    }

    pub fn link(&self, shard: Shard) -> RedisResult<Link> {
        let link = self.links.read()[shard.0].clone().filter(Link::is_live);
        link.ok_or_else(|| (ErrorKind::Io, "Redis is down").into())
    }

    /// A link to each primary, if every shard has one.
    pub fn primaries(&self) -> RedisResult<Vec<Link>> {
        let mut links: Vec<_> =
            Shard::all().map(|shard| self.link(shard)).collect::<Result<_, _>>()?;
        links.sort_by(|a, b| a.node().cmp(b.node()));
        links.dedup_by(|a, b| a.node() == b.node());
        Ok(links)
    }

    /// How long every link that is up has been so without a break.
    pub fn link_age(&self) -> Duration {
        let newest = self
            .links
            .read()
            .iter()
            .flatten()
            .filter(|link| link.is_live())
            .map(|link| link.since)
            .max();
        newest.as_ref().map_or(Duration::ZERO, Instant::elapsed)
    }

    /// Runs a script in the shard of its first key.
    pub async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> RedisResult<T> {
        self.call(None, async |to| script.invoke_async(to).await).await
    }

    /// For a script that must reach the node that the link names.
    pub async fn run_on<T: FromRedisValue>(
        &self,
        link: Link,
        script: &ScriptInvocation<'_>,
    ) -> RedisResult<T> {
        self.call(Some(link), async |to| script.invoke_async(to).await).await
    }

    pub async fn get<T: FromRedisValue>(&self, key: &str) -> RedisResult<T> {
        let link = self.link_for(key.as_bytes())?;
        self.call(Some(link), async |to| redis::cmd("GET").arg(key).query_async(to).await).await
    }

    /// One step of `SCAN` on one primary: the next cursor, and keys that match.
    pub async fn scan(
        &self,
        link: &Link,
        cursor: u64,
        pattern: &str,
    ) -> RedisResult<(u64, Vec<String>)> {
        let mut step = redis::cmd("SCAN");
        step.arg((cursor, "MATCH", pattern, "COUNT", 1_000));
        self.call(Some(link.clone()), async |to| step.query_async(to).await).await
    }

    fn link_for(&self, key: &[u8]) -> RedisResult<Link> {
        self.link(Shard::in_key(key).ok_or((ErrorKind::Client, "a key that is in no shard"))?)
    }

    /// After a failure of a link, its calls fail at once until `watch` has a new one.
    async fn call<T>(
        &self,
        link: Option<Link>,
        exchange: impl AsyncFnOnce(&mut Route) -> RedisResult<T>,
    ) -> RedisResult<T> {
        let mut route = Route { redis: self.clone(), link };
        let result = node::in_time(exchange(&mut route)).await;
        if let (Err(error), Some(link)) = (&result, route.link) {
            metrics::counter!("stockade_redis_errors_total").increment(1);
            if node::is_lost(error) {
                link.cut();
                self.health.report(&result);
            }
        }
        result
    }
}

/// Where one call goes. A script shows its keys only to the connection that it is sent on, so this
/// poses as one. The choice stands, so that after `NOSCRIPT` the script is loaded in the same place.
struct Route {
    redis: Redis,
    link: Option<Link>,
}

impl ConnectionLike for Route {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async move {
            // EVALSHA, the hash, the number of keys, the first key.
            let link = match (&mut self.link, command.args_iter().nth(3)) {
                (Some(link), _) => link,
                (none, Some(Arg::Simple(key))) => none.insert(self.redis.link_for(key)?),
                _ => return Err((ErrorKind::Client, "a script without a key").into()),
            };
            link.connection().send_packed_command(command).await
        })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        _: &'a Pipeline,
        _: usize,
        _: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async { Err((ErrorKind::Client, "a pipeline has no one shard").into()) })
    }

    fn get_db(&self) -> i64 {
        0
    }
}
