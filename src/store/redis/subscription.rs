//! Messages from every shard's primary.
//!
//! Each shard has a sharded channel, heard on the very node whose scripts publish to it. A plain
//! channel would cross a cluster's bus, in no order with the pings that vouch for it.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::try_join_all;
use redis::aio::MultiplexedConnection;
use redis::{ErrorKind, ProtocolVersion, PushInfo, PushKind, RedisResult, Value};
use tokio_util::sync::CancellationToken;

use super::Redis;
use super::link::Link;
use super::node::{in_time, settings};
use crate::store::keys::Shard;

pub struct Subscription {
    redis: Redis,
    /// By shard, as they were at the start.
    links: Vec<Link>,
    /// One of its own to each primary.
    connections: Vec<MultiplexedConnection>,
    /// A node whose slot moves away ends the subscription, and still answers pings.
    ended: CancellationToken,
}

impl Subscription {
    /// `hear` is called for each message before any later reply from its node is seen.
    pub async fn open(
        redis: &Redis,
        channel: impl Fn(Shard) -> String,
        hear: impl Fn(&str) + Send + Sync + 'static,
    ) -> RedisResult<Self> {
        let links: Vec<_> =
            Shard::all().map(|shard| redis.link(shard)).collect::<Result<_, _>>()?;
        let (hear, ended) = (Arc::new(hear), CancellationToken::new());
        let mut connections = Vec::new();
        for primary in redis.primaries()? {
            let (hear, ended) = (hear.clone(), ended.clone());
            let mut connection =
                connect(&primary, move |push| match (push.kind, push.data.get(1)) {
                    (PushKind::SMessage, Some(Value::BulkString(message))) => {
                        hear(&String::from_utf8_lossy(message))
                    }
                    (PushKind::SUnsubscribe | PushKind::Disconnection, _) => ended.cancel(),
                    _ => {}
                })
                .await?;
            for shard in Shard::all().filter(|shard| links[shard.0].node() == primary.node()) {
                in_time(redis::cmd("SSUBSCRIBE").arg(channel(shard)).exec_async(&mut connection))
                    .await?;
            }
            connections.push(connection);
        }
        Ok(Self { redis: redis.clone(), links, connections, ended })
    }

    /// Returns as soon as a node is known to have stopped sending.
    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    /// A moment up to which every message has been heard, unless some may have gone to an old
    /// primary. After a failure, messages have been lost.
    pub async fn heard_until(&mut self) -> RedisResult<Option<Instant>> {
        // The answer comes after every message that was published before the question.
        let (mut until, ping) = (Instant::now(), redis::cmd("PING"));
        in_time(try_join_all(self.connections.iter_mut().map(|node| ping.exec_async(node))))
            .await?;
        let mut unrivalled = true;
        for (shard, first) in Shard::all().zip(&self.links) {
            let link = self.redis.link(shard)?;
            if link.elected != first.elected || self.ended.is_cancelled() {
                return Err((ErrorKind::Io, "a shard has another primary").into());
            }
            until = until.min(link.confirmed.unwrap_or(until));
            unrivalled &= link.is_unrivalled();
        }
        Ok(unrivalled.then_some(until))
    }
}

async fn connect(
    link: &Link,
    on_push: impl Fn(PushInfo) + Send + Sync + 'static,
) -> RedisResult<MultiplexedConnection> {
    let account = link.address().redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
    let client = redis::Client::open(link.address().clone().set_redis_settings(account))?;
    let settings = settings().set_push_sender(move |push| {
        on_push(push);
        Ok::<(), ()>(())
    });
    client.get_multiplexed_async_connection_with_config(&settings).await
}
