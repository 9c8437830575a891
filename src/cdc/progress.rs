//! How far the binlog reader has got, for every instance and for whoever reads next.
//!
//! The position is saved in Redis, beside the cache that it is about: if one is lost or rolled
//! back, so is the other.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;
use redis::RedisResult;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::dispatch::Progress;
use super::source::{Control, Position};
use crate::catalog::Catalog;
use crate::store::Stores;
use crate::store::keys::Shard;
use crate::store::redis::{Redis, Script, json, script};

static PROGRESS: Script = script!("cdc/progress.lua");

pub const REPORT_EVERY: Duration = Duration::from_millis(200);
/// Ends of the log that are remembered until the reader has passed them.
const ENDS: usize = 256;

#[derive(Serialize, Deserialize)]
struct Saved {
    server: String,
    position: Position,
}

pub struct Reporter {
    redis: Redis,
    key: String,
    catalog: Catalog,
    server: String,
    /// Where the log ended when MySQL was last asked.
    end: Mutex<Position>,
}

impl Reporter {
    pub fn new(stores: &Stores, catalog: &Catalog, server: String, end: Position) -> Self {
        let key = stores.keys.key(Shard(0), "binlog", &[]);
        Self { redis: stores.redis.clone(), key, catalog: catalog.clone(), server, end: end.into() }
    }

    /// Where the last reader of this server's log got to.
    pub async fn saved(&self) -> RedisResult<Option<Position>> {
        let saved: Option<Vec<u8>> = self.redis.get(&self.key).await?;
        let saved = saved.and_then(|saved| serde_json::from_slice::<Saved>(&saved).ok());
        Ok(saved.filter(|saved| saved.server == self.server).map(|saved| saved.position))
    }

    pub fn is_behind(&self, position: &Position) -> bool {
        *position < *self.end.lock()
    }

    /// Asks where the log ends, and tells every instance when the reader has got that far.
    pub async fn run(
        &self,
        mut control: Control,
        mut progress: watch::Receiver<Progress>,
    ) -> anyhow::Result<Infallible> {
        let mut ends = VecDeque::new();
        loop {
            let asked = Instant::now();
            let end = control.end().await?;
            *self.end.lock() = end.clone();
            let _ = timeout(REPORT_EVERY, progress.wait_for(|it| it.has_passed(&end))).await;
            ends.truncate(ENDS);
            ends.push_back((end, asked));

            let progress = progress.borrow().clone();
            let passed = ends.partition_point(|(end, _)| progress.has_passed(end));
            let lag = ends.drain(..passed).next_back().map(|(_, asked)| asked.elapsed());
            let (channel, message) = self.catalog.binlog_announcement(lag.unwrap_or(Duration::MAX));
            let saved =
                progress.settled.map(|position| Saved { server: self.server.clone(), position });
            let mut call = PROGRESS.key(&self.key);
            call.arg((json(&saved), channel, if lag.is_some() { &message } else { "" }));
            self.redis.run::<()>(&call).await.context("can't save the position")?;
            sleep(REPORT_EVERY).await;
        }
    }
}
