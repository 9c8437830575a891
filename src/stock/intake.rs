//! The way of a batch: through the gate, then to the ledger or to reads that take no lock.

use super::Job;
use super::gate::{Gate, Grants};
use super::lanes::{Lane, Lanes};
use super::ledger::Ledger;
use super::locking::Wait;
use super::request::{Outcome, Request};
use super::screen::Screen;
use crate::store::Stores;
use crate::store::batch::Batches;

pub async fn run(stores: Stores, mut batches: Batches<Request, Outcome>) {
    let gate = Gate(stores.clone());
    let mut screen = Screen::new(gate.clone());
    let mut grants = Grants::default();
    let lanes = Lanes::new(&stores);
    let mut ledger = Ledger::new(&stores, Lane::Main);
    let [admitted, refused] = ["admitted", "refused"]
        .map(|verdict| metrics::counter!("stockade_gate_requests_total", "verdict" => verdict));

    while let Some(mut jobs) = ledger.session.idle(batches.next()).await {
        grants.cover(&gate, jobs.iter().filter_map(|job| job.request.cart())).await;
        let is_refused = |job: &mut Job| job.request.cart().is_some_and(|cart| !grants.admit(cart));
        let doubtful: Vec<Job> = jobs.extract_if(.., is_refused).collect();
        admitted.increment(jobs.iter().filter_map(|job| job.request.cart()).count() as u64);
        refused.increment(doubtful.len() as u64);

        let (passed, buyers) = screen.run(&mut ledger.session, doubtful).await;
        jobs.extend(passed);
        let blocked = ledger.run(lanes.divert_known(jobs), Wait::Never, buyers).await;
        lanes.divert(&Lane::Main, blocked);
    }
}
