//! The way of a write: delete, commit with an outbox row, delete again, answer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::Retryable;
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::model::Product;
use super::outbox::{self, Owed};
use super::trust::Source;
use super::write::{Outcome, Write, Written};
use super::{Shared, table};
use crate::store::batch::{self, Batches, fail, shed_overdue};
use crate::store::mysql::{self, Cause, Session};
use crate::store::record::Record;
use crate::store::sql::{NOW, sql};
use crate::store::{Unavailable, retries};
use crate::value::Id;

/// How long a batch waits for a row's lock before its writes go on one by one.
const PATIENCE: Duration = Duration::from_millis(100);
/// Connections that writes may wait on locks with.
const WAITING_CONNECTIONS: usize = 4;
/// Of the products that one transaction writes; twice this, in hex, fits `max_allowed_packet`.
const BATCH_BYTES: usize = 4 << 20;

type Job = batch::Job<Write, Outcome>;

pub async fn run(shared: Arc<Shared>, mut batches: Batches<Write, Outcome>) {
    let stores = &shared.cache.stores;
    let mut session = stores.mysql.session();
    let turns = Arc::new(Semaphore::new(WAITING_CONNECTIONS));
    while let Some(jobs) = session.idle(batches.next()).await {
        // If this one fails, the two after the commit make up for it.
        let _ = shared.invalidate(jobs.iter().map(|job| &job.request.id)).await;

        // One write's lock, or its fault, must not hold up or fail the others.
        let Err((jobs, _)) = attempt(&shared, &mut session, jobs).await else { continue };
        let mut by_product = BTreeMap::<Id, Vec<Job>>::new();
        jobs.into_iter()
            .for_each(|job| by_product.entry(job.request.id.clone()).or_default().push(job));
        for jobs in by_product.into_values() {
            stores.tasks.spawn(one_by_one(shared.clone(), turns.clone(), jobs));
        }
    }
}

async fn one_by_one(shared: Arc<Shared>, turns: Arc<Semaphore>, jobs: Vec<Job>) {
    for job in jobs {
        let mut jobs = vec![job];
        loop {
            let _turn = turns.acquire().await;
            shed_overdue(&mut jobs, Unavailable::Locked);
            if jobs.is_empty() {
                break;
            }
            match attempt(&shared, &mut shared.cache.stores.mysql.session(), jobs).await {
                Ok(()) => break,
                Err((failed, Cause::Statement)) => break fail(failed, Unavailable::Database),
                Err((failed, _)) => jobs = failed,
            }
        }
    }
}

/// Has the jobs answered, or returns them if they certainly changed nothing.
async fn attempt(
    shared: &Arc<Shared>,
    session: &mut Session,
    jobs: Vec<Job>,
) -> Result<(), (Vec<Job>, Cause)> {
    match transact(session, &jobs).await {
        Ok((outcomes, owed)) => {
            shared.cache.stores.tasks.spawn(delete_and_answer(
                shared.clone(),
                jobs,
                outcomes,
                owed,
            ));
            Ok(())
        }
        // It may have committed. If so, the outbox has the deletes.
        Err(error) if error.cause() == Cause::Connection => {
            fail(jobs, Unavailable::Database);
            Ok(())
        }
        Err(error) => Err((jobs, error.cause())),
    }
}

async fn transact(
    session: &mut Session,
    jobs: &[Job],
) -> Result<(Vec<Outcome>, Vec<Owed>), mysql::Error> {
    session.begin();
    let lock = Product::select(jobs.iter().map(|job| &job.request.id))
        .then(" FOR UPDATE")
        .within(PATIENCE);
    let [rows, now] = session.run([lock, sql!["SELECT ", NOW]]).await?;
    let (before, (now,)) = match (Product::by_key(&rows), mysql::decode_one(&now)) {
        (Ok(before), Ok(now)) => (before, now),
        (Err(error), _) | (_, Err(error)) => {
            session.rollback().await;
            return Err(error);
        }
    };

    let mut after = BTreeMap::<&Id, Option<Product>>::new();
    let outcomes = jobs.iter().map(|Job { request: write, .. }| {
        let mut product =
            after.get(&write.id).cloned().unwrap_or_else(|| before.get(&write.id).cloned());
        write.apply(&mut product, now).inspect(|_| drop(after.insert(&write.id, product)))
    });
    let outcomes: Vec<_> = outcomes.collect();
    if jobs.len() > 1 && outcomes.iter().flatten().map(Written::bytes).sum::<usize>() > BATCH_BYTES
    {
        session.rollback().await;
        return Err(mysql::Error::TooLarge);
    }

    let owed: Vec<Owed> = after.keys().map(|&id| (Uuid::now_v7(), id.clone())).collect();
    let (replaced, created): (Vec<_>, Vec<_>) =
        after.values().flatten().partition(|product| before.contains_key(&product.id));
    let deleted = after.iter().filter(|(_, product)| product.is_none()).map(|(&id, _)| id);
    let outbox = outbox::insert(owed.iter().map(|(row, id)| (*row, Some(id))));
    session
        .commit([table::insert(created), table::update(replaced), table::delete(deleted), outbox])
        .await?;
    Ok((outcomes, owed))
}

async fn delete_and_answer(
    shared: Arc<Shared>,
    jobs: Vec<Job>,
    outcomes: Vec<Outcome>,
    owed: Vec<Owed>,
) {
    let committed = Instant::now();
    if (|| shared.enqueue(&owed)).retry(retries()).await.is_ok() {
        outbox::record_delay(committed.elapsed());
    } else {
        // The write stands. Reads go around the cache until the outbox has made up for this.
        shared.trust.doubt(Source::Outbox);
    }
    // Also when another instance made the delete: its push may not be here yet.
    owed.iter().for_each(|(_, id)| shared.memory.invalidate(id));
    jobs.into_iter().zip(outcomes).for_each(|(job, outcome)| job.answer(Ok(outcome)));
}
