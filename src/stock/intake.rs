//! The way of a batch: through the gate, then to the ledger or to a read that takes no lock.

use foldhash::HashSet;

use super::Job;
use super::books::Books;
use super::gate::Gate;
use super::lanes::{Lane, Lanes};
use super::ledger::Ledger;
use super::model::{Level, Reservation};
use super::request::{Cart, Outcome, Request};
use super::rules;
use crate::store::Stores;
use crate::store::batch::{Batches, Record, fail};
use crate::store::mysql::{self, Session};

pub async fn run(stores: Stores, mut batches: Batches<Request, Outcome>) {
    let gate = Gate(stores.clone());
    let lanes = Lanes::new(&stores);
    let mut ledger = Ledger::new(&stores, Lane::Main);
    let [admitted, refused] = ["admitted", "refused"]
        .map(|verdict| metrics::counter!("stockade_gate_requests_total", "verdict" => verdict));

    while let Some(mut jobs) = ledger.session.idle(batches.next()).await {
        let mut grants = gate.take(jobs.iter().filter_map(cart)).await;
        let doubtful: Vec<Job> =
            jobs.extract_if(.., |job| cart(job).is_some_and(|cart| !grants.admit(cart))).collect();
        admitted.increment(jobs.iter().filter_map(cart).count() as u64);
        refused.increment(doubtful.len() as u64);

        if !doubtful.is_empty() {
            jobs.extend(check(&mut ledger.session, &gate, doubtful).await);
        }
        let blocked = ledger.run(lanes.divert_known(jobs)).await;
        lanes.divert(&Lane::Main, blocked);
    }
}

fn cart(job: &Job) -> Option<&Cart> {
    match &job.request {
        Request::Reserve(cart) => Some(cart),
        _ => None,
    }
}

/// Checks the gate's refusals against MySQL, since the gate may be wrong and can't tell a retry
/// from a newcomer. Answers those that change nothing, and returns the rest.
async fn check(session: &mut Session, gate: &Gate, jobs: Vec<Job>) -> Vec<Job> {
    let books = match read(session, &jobs).await {
        Ok(books) => books,
        Err(error) => {
            fail(jobs, error.into());
            return Vec::new();
        }
    };
    let mut unsettled = Vec::new();
    for job in jobs {
        match cart(&job).and_then(|cart| rules::settled(&books, cart)) {
            Some(outcome) => job.answer(Ok(outcome)),
            None => unsettled.push(job),
        }
    }
    // The ledger settles the gates of the levels that go on to it.
    let going_on: HashSet<_> = unsettled.iter().flat_map(|job| job.request.levels()).collect();
    gate.settle(books.levels.into_values().filter(|level| !going_on.contains(&level.key)));
    unsettled
}

async fn read(session: &mut Session, jobs: &[Job]) -> Result<Books, mysql::Error> {
    let levels: HashSet<_> = jobs.iter().flat_map(|job| job.request.levels()).collect();
    let keys = jobs.iter().filter_map(|job| job.request.key());
    // Levels first. The other way round, a sale that commits between the two reads would show as
    // sold out to its own retry.
    let [levels, reservations] =
        session.run([Level::select(levels), Reservation::select(keys)]).await?;
    Ok(Books {
        levels: Level::by_key(&levels)?,
        reservations: Reservation::by_key(&reservations)?,
        ..Books::default()
    })
}
