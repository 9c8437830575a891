//! Ends holds at their deadline.
//!
//! Every instance sweeps, and keeps no state that matters: a row of `hold_deadlines` goes only
//! once a sweep has seen that none of its holds is overdue, so the next sweep redoes a failed one.

use std::time::Duration;

use foldhash::HashSet;
use tokio::task::JoinSet;
use uuid::Uuid;

use super::Stock;
use super::model::Reservation;
use super::request::Request;
use crate::limits::BATCH_ROWS;
use crate::store::mysql::{self, Session};
use crate::store::record::Record;
use crate::store::sql::{Json, List, NOW, sql};
use crate::store::tasks::rest;
use crate::value::{Id, Time};

const SWEEP_EVERY: Duration = Duration::from_millis(100);
const PAGE_ROWS: i64 = 64;
/// Expiries that may be queued at once, ahead of sales.
const IN_FLIGHT: usize = 1_000;

pub async fn run(stock: Stock) {
    let session = stock.stores.mysql.session();
    let mut sweeper =
        Sweeper { stock, session, in_flight: HashSet::default(), answers: JoinSet::new() };
    loop {
        rest("expiry", sweeper.sweep().await, SWEEP_EVERY).await;
    }
}

struct Sweeper {
    stock: Stock,
    session: Session,
    /// A sweep doesn't wait for its answers, or one locked level would hold up all the others.
    in_flight: HashSet<Id>,
    answers: JoinSet<Id>,
}

impl Sweeper {
    async fn sweep(&mut self) -> Result<(), mysql::Error> {
        let mut after = (Time(0), Uuid::nil());
        loop {
            let due = sql![
                "SELECT due_at_ms, commit_id, reservations FROM hold_deadlines WHERE due_at_ms <= ",
                NOW,
                " AND (due_at_ms > ",
                after.0,
                " OR due_at_ms = ",
                after.0,
                " AND commit_id > ",
                after.1,
                ") ORDER BY due_at_ms, commit_id LIMIT ",
                PAGE_ROWS,
            ];
            let [rows] = self.session.run([due]).await?;
            let page: Vec<(Time, Uuid, Json<Vec<Id>>)> = mysql::decode(&rows)?;
            let Some(&(due, commit_id, _)) = page.last() else { return Ok(()) };
            after = (due, commit_id);

            // A plain read first: most holds were confirmed long ago, and need no lock.
            let mut overdue = HashSet::default();
            let ids: Vec<&Id> = page.iter().flat_map(|(.., Json(ids))| ids).collect();
            for ids in ids.chunks(BATCH_ROWS) {
                let still_held =
                    Reservation::select(ids.iter().copied()).then(" AND status = 'held'");
                let [rows] = self.session.run([still_held]).await?;
                let holds = mysql::decode::<Reservation>(&rows)?.into_iter();
                for Reservation { id, .. } in holds.filter(|hold| hold.is_overdue(due)) {
                    self.expire(&id).await;
                    overdue.insert(id);
                }
            }

            let finished =
                page.iter().filter(|(.., Json(ids))| !ids.iter().any(|id| overdue.contains(id)));
            let finished = List(finished.map(|&(due, commit_id, _)| (due, commit_id)));
            self.session
                .run([sql![
                    "DELETE FROM hold_deadlines WHERE (due_at_ms, commit_id) IN (",
                    finished,
                    ")"
                ]])
                .await?;
        }
    }

    async fn expire(&mut self, id: &Id) {
        while let Some(Ok(answered)) = match self.in_flight.len() {
            IN_FLIGHT.. => self.answers.join_next().await,
            _ => self.answers.try_join_next(),
        } {
            self.in_flight.remove(&answered);
        }
        if self.in_flight.insert(id.clone()) {
            let id = id.clone();
            let answer = self.stock.submit(Request::expiry(id.clone()));
            self.answers.spawn(async move {
                let _ = answer.await;
                id
            });
        }
    }
}
