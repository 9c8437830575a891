//! A Redis Stream as a queue that delivers at least once.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Context;
use redis::AsyncCommands;
use redis::streams::{StreamId, StreamReadOptions, StreamReadReply};

use super::{Link, note};

pub const RETRY_AFTER: Duration = Duration::from_millis(100);
const GROUP: &str = "consumers";

/// Hands each message's `id` field, and the message, to `handle` until that succeeds.
pub async fn consume(
    link: &Link,
    stream: &str,
    handle: impl AsyncFn(&str, &StreamId) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let until_failure = async || -> anyhow::Result<Infallible> {
        let mut redis = link.open().await?;
        // It fails if the group is there already.
        let _: Result<(), _> = redis.xgroup_create_mkstream(stream, GROUP, "0").await;
        let options = StreamReadOptions::default().group(GROUP, "only").block(0);
        // First what was taken and never acknowledged, then what is new.
        let mut after = "0";
        loop {
            let read: StreamReadReply = redis.xread_options(&[stream], &[after], &options).await?;
            for message in read.keys.iter().flat_map(|stream| &stream.ids) {
                handle(&message.get::<String>("id").context("no id")?, message).await?;
                redis.xack::<_, _, _, ()>(stream, GROUP, &[&message.id]).await?;
            }
            after = ">";
        }
    };
    loop {
        let _ = until_failure().await;
        note("The consumer fails; will try again");
        tokio::time::sleep(RETRY_AFTER).await;
    }
}
