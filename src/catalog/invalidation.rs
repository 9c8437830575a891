//! Deleting from the cache: in Redis, in this instance's memory, and by push in everyone else's.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use redis::RedisResult;

use super::Shared;
use super::trust::Source;
use crate::store::keys::Shard;
use crate::store::redis::{Script, Subscription, script};
use crate::store::tasks::rest;
use crate::value::Id;

static INVALIDATE: Script = script!("catalog/invalidate.lua");
static NEW_GENERATION: Script = script!("catalog/new_generation.lua");

const PING_EVERY: Duration = Duration::from_millis(200);
/// How many lately invalidated products the audit gets to hear of.
const RECENT: usize = 500;

impl Shared {
    pub fn channel(&self, shard: Shard) -> String {
        self.cache.stores.keys.key(shard, "products", &[])
    }

    pub async fn invalidate(&self, ids: impl IntoIterator<Item = &Id>) -> RedisResult<()> {
        let calls = Shard::split(ids, |id| Shard::of(id)).map(async |(shard, ids)| {
            let mut call = INVALIDATE.arg(self.channel(shard));
            for id in &ids {
                call.key(self.cache.key(id)).arg(id.as_str());
            }
            self.cache.stores.redis.run::<()>(&call).await?;
            // After Redis, or a read in between would copy the old entry back.
            ids.into_iter().for_each(|id| self.memory.invalidate(id));
            Ok(())
        });
        count_failure(try_join_all(calls).await.map(drop))
    }

    /// For when it isn't known which products changed.
    pub async fn invalidate_all(&self) -> RedisResult<()> {
        let calls = Shard::all().map(async |shard| {
            let mut call = NEW_GENERATION.key(self.cache.generation_key(shard));
            self.cache.stores.redis.run::<()>(call.arg(self.channel(shard))).await
        });
        count_failure(try_join_all(calls).await)?;
        self.memory.clear();
        metrics::counter!("stockade_product_generations_total").increment(1);
        Ok(())
    }

    /// The message that says how old the newest change is that the binlog reader has dealt with.
    pub fn binlog_message(lag: Duration) -> String {
        format!("binlog\n{}", lag.as_millis())
    }

    pub async fn keep_listening(self: Arc<Self>) {
        loop {
            let ended = self.listen().await;
            // The last ping vouches for nothing now that nobody is listening.
            self.trust.doubt(Source::Push);
            rest("product_push", ended, PING_EVERY).await;
        }
    }

    async fn listen(self: &Arc<Self>) -> RedisResult<()> {
        let shared = self.clone();
        let (channel, hear) =
            (|shard| self.channel(shard), move |message: &str| shared.hear(message));
        let mut pushes = Subscription::open(&self.cache.stores.redis, channel, hear).await?;
        // Whatever was said while we weren't listening is lost.
        self.memory.clear();
        loop {
            if let Some(until) = pushes.heard_until().await? {
                self.trust.renew(Source::Push, until);
                self.trust.renew(Source::UnseenRows, until);
            }
            metrics::gauge!("stockade_product_memory_bytes").set(self.memory.bytes() as f64);
            let _ = tokio::time::timeout(PING_EVERY, pushes.ended()).await;
        }
    }

    fn hear(&self, message: &str) {
        let mut lines = message.split('\n');
        match lines.next() {
            Some("drop") => {
                metrics::counter!("stockade_product_pushes_total").increment(1);
                let mut recent = self.recent.lock();
                for id in lines.map(Id::trusted) {
                    self.memory.invalidate(&id);
                    recent.truncate(RECENT - 1);
                    recent.push_front(id);
                }
            }
            Some("binlog") => {
                let lag = Duration::from_millis(
                    lines.next().and_then(|ms| ms.parse().ok()).unwrap_or(u32::MAX).into(),
                );
                *self.binlog_lag.lock() = (Instant::now(), lag);
                if let Some(as_of) = Instant::now().checked_sub(lag) {
                    self.trust.renew(Source::Binlog, as_of);
                }
            }
            _ => self.memory.clear(),
        }
    }
}

pub(super) fn count_failure<T>(result: RedisResult<T>) -> RedisResult<T> {
    result.inspect_err(|_| metrics::counter!("stockade_product_delete_failures_total").increment(1))
}
