//! Batching without a timer: a worker takes whatever queued while it was busy, so a lone request
//! waits for nothing and a crowd shares one round trip.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::Unavailable;
use super::tasks::Tasks;
use crate::limits::{BATCH_ROWS, QUEUE_ROWS, QUEUE_WAIT};

/// A request on its way through a batch. It keeps its room in the queue until it is answered.
pub struct Job<Q, A> {
    pub request: Q,
    reply: oneshot::Sender<Result<A, Unavailable>>,
    room: OwnedSemaphorePermit,
    queued_at: Instant,
}

impl<Q, A> Job<Q, A> {
    pub fn answer(self, answer: Result<A, Unavailable>) {
        // A caller that has hung up doesn't undo its request.
        let _ = self.reply.send(answer);
    }

    pub fn rows(&self) -> usize {
        self.room.num_permits()
    }
}

pub fn fail<Q, A>(jobs: impl IntoIterator<Item = Job<Q, A>>, why: Unavailable) {
    jobs.into_iter().for_each(|job| job.answer(Err(why)));
}

/// Turns away the jobs that have waited too long.
pub fn shed_overdue<Q, A>(jobs: &mut Vec<Job<Q, A>>, why: Unavailable) {
    let now = Instant::now();
    let overdue = jobs.extract_if(.., |job| now - job.queued_at > QUEUE_WAIT);
    fail(overdue, why);
}

/// The callers' end of a queue.
pub struct Batcher<Q, A> {
    jobs: mpsc::UnboundedSender<Job<Q, A>>,
    room: Arc<Semaphore>,
    bell: Arc<Bell>,
}

/// Wakes a queue's worker, but only once the calling thread has run the other requests that it
/// has ready. They then share the batch; a lone request loses nothing.
#[derive(Default)]
struct Bell {
    rung: Notify,
    about_to_ring: AtomicBool,
}

/// Rings when it is dropped, so also if its thread stops before running it.
struct Ring(Arc<Bell>);

impl Drop for Ring {
    fn drop(&mut self) {
        self.0.about_to_ring.swap(false, Ordering::AcqRel);
        self.0.rung.notify_one();
    }
}

impl<Q, A> Clone for Batcher<Q, A> {
    fn clone(&self) -> Self {
        Self { jobs: self.jobs.clone(), room: self.room.clone(), bell: self.bell.clone() }
    }
}

/// The worker's end of a queue.
pub struct Batches<Q, A> {
    jobs: mpsc::UnboundedReceiver<Job<Q, A>>,
    bell: Arc<Bell>,
    tasks: Tasks,
    sizes: metrics::Histogram,
}

pub fn queue<Q, A>(name: &'static str, tasks: &Tasks) -> (Batcher<Q, A>, Batches<Q, A>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let batcher =
        Batcher { jobs: sender, room: Arc::new(Semaphore::new(QUEUE_ROWS)), bell: Arc::default() };
    let batches = Batches {
        jobs: receiver,
        bell: batcher.bell.clone(),
        tasks: tasks.clone(),
        sizes: metrics::histogram!("stockade_batch_size", "queue" => name),
    };
    (batcher, batches)
}

impl<Q, A> Batcher<Q, A> {
    /// Queues a request that names `rows` rows, at once. The future only waits for its answer.
    pub fn submit(
        &self,
        request: Q,
        rows: usize,
    ) -> impl Future<Output = Result<A, Unavailable>> + use<Q, A> {
        let (reply, answer) = oneshot::channel();
        if let Ok(room) = self.room.clone().try_acquire_many_owned(rows.max(1) as u32) {
            let queued_at = Instant::now();
            let _ = self.jobs.send(Job { request, reply, room, queued_at });
            if !self.bell.about_to_ring.swap(true, Ordering::AcqRel) {
                let ring = Ring(self.bell.clone());
                tokio::spawn(async move {
                    tokio::task::yield_now().await;
                    drop(ring);
                });
            }
        }
        async { answer.await.unwrap_or(Err(Unavailable::Overloaded)) }
    }
}

impl<Q, A> Batches<Q, A> {
    /// The next batch, or `None` once the service is stopping and the queue is empty.
    pub async fn next(&mut self) -> Option<Vec<Job<Q, A>>> {
        loop {
            tokio::select! {
                biased;
                () = self.bell.rung.notified() => {}
                () = self.tasks.stopping() => if self.jobs.is_empty() { return None },
            }
            let mut batch = take_batch(std::iter::from_fn(|| self.jobs.try_recv().ok()));
            if batch.iter().map(Job::rows).sum::<usize>() >= BATCH_ROWS {
                self.bell.rung.notify_one();
            }
            shed_overdue(&mut batch, Unavailable::Overloaded);
            if !batch.is_empty() {
                self.sizes.record(batch.len() as f64);
                return Some(batch);
            }
        }
    }
}

pub fn take_batch<Q, A>(mut jobs: impl Iterator<Item = Job<Q, A>>) -> Vec<Job<Q, A>> {
    let (mut batch, mut rows) = (Vec::new(), 0);
    while rows < BATCH_ROWS
        && let Some(job) = jobs.next()
    {
        rows += job.rows();
        batch.push(job);
    }
    batch
}
