//! Plumbing for Redis and MySQL. No business rule lives here.

pub mod batch;
pub mod keys;
pub mod mysql;
pub mod record;
pub mod redis;
pub mod sample;
pub mod sql;
pub mod tasks;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use self::{keys::Keys, mysql::MySql, redis::Redis, tasks::Tasks};

/// What each kind of data is built on.
#[derive(Clone)]
pub struct Stores {
    pub mysql: MySql,
    pub redis: Redis,
    pub keys: Keys,
    pub tasks: Tasks,
}

/// Why a request can't be served right now. It is worth retrying.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("too many requests are waiting")]
    Overloaded,
    #[error("MySQL did not answer; retry with the same key to learn whether a write took effect")]
    Database,
    #[error("someone else has a row locked that this request needs; nothing was changed")]
    Locked,
    #[error("MySQL is too far behind on likes and counters; nothing was changed")]
    Backlog,
}

/// Whether a part that the service leans on is working. Logs and counts each change.
#[derive(Clone)]
pub struct Health {
    part: &'static str,
    up: Arc<AtomicBool>,
}

impl Health {
    pub fn new(part: &'static str) -> Self {
        metrics::gauge!("stockade_up", "part" => part).set(1);
        let up = Arc::new(AtomicBool::new(true));
        Self { part, up }
    }

    pub fn part(&self) -> &'static str {
        self.part
    }

    pub fn is_up(&self) -> bool {
        self.up.load(Ordering::Relaxed)
    }

    pub fn report<T>(&self, result: &Result<T, impl std::fmt::Display>) {
        let (part, up) = (self.part, result.is_ok());
        if self.up.swap(up, Ordering::Relaxed) != up {
            metrics::gauge!("stockade_up", "part" => part).set(u8::from(up));
            match result {
                Ok(_) => tracing::info!(part, "recovered"),
                Err(error) => tracing::warn!(part, %error, "degraded"),
            }
        }
    }
}

/// Pauses between looks at something that is busy, each half as long again as the last.
pub fn pauses(first: Duration, longest: Duration) -> impl backon::Backoff {
    let growing = ExponentialBuilder::new().with_min_delay(first).with_factor(1.5);
    growing.with_max_delay(longest).without_max_times().build()
}

/// The one retry policy for a call to a store: again after 50, 100 and 150 ms.
pub fn retries() -> impl backon::Backoff {
    [50, 100, 150].into_iter().map(Duration::from_millis)
}
