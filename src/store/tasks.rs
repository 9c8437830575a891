//! Background work, and how it stops: chores at once, and queues once they are empty.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub struct Tasks {
    tracker: TaskTracker,
    stopping: CancellationToken,
}

impl Tasks {
    /// Runs work that a shutdown waits for.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(async move {
            // Serving on without a queue's worker would hang its callers; a restart is safe.
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                std::process::abort();
            }
        });
    }

    /// Runs work that a shutdown drops wherever it is.
    pub fn chore(&self, work: impl Future<Output = ()> + Send + 'static) {
        let stopping = self.stopping.clone();
        self.spawn(stopping.run_until_cancelled_owned(work).map(drop));
    }

    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

/// Ends a round of a chore: notes a failure, and pauses before the next round.
pub async fn rest<T>(chore: &'static str, round: Result<T, impl ToString>, pause: Duration) {
    if let Err(error) = round {
        metrics::counter!("stockade_chore_failures_total", "chore" => chore).increment(1);
        tracing::debug!(chore, error = error.to_string(), "round failed");
    }
    tokio::time::sleep(pause).await;
}
