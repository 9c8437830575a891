//! Stock that never oversells. The gate in Redis shields; the ledger in MySQL decides.
//!
//! ```text
//! request -> intake -> gate --admitted--> ledger: lock, rules, write, commit -> answer
//!                           \--refused--> one read without locks -> answer, or on to the ledger
//! ```

mod audit;
mod books;
mod expiry;
mod gate;
mod history;
mod intake;
mod lanes;
mod ledger;
mod locking;
mod model;
mod reconcile;
mod request;
mod rules;
mod tables;

pub use self::history::Entry;
pub use self::model::*;
pub use self::request::*;
use crate::store::batch::{self, Batcher, Reader};
use crate::store::{Stores, Unavailable};

type Job = batch::Job<Request, Outcome>;

#[derive(Clone)]
pub struct Stock {
    stores: Stores,
    requests: Batcher<Request, Outcome>,
    pub levels: Reader<Level>,
    pub reservations: Reader<Reservation>,
}

impl Stock {
    pub fn open(stores: &Stores) -> Self {
        let (requests, batches) = batch::queue("gate", &stores.tasks);
        stores.tasks.spawn(intake::run(stores.clone(), batches));
        Self {
            stores: stores.clone(),
            requests,
            levels: Reader::start("level_reads", stores),
            reservations: Reader::start("reservation_reads", stores),
        }
    }

    pub fn start_chores(&self) {
        self.stores.tasks.chore(expiry::run(self.clone()));
        self.stores.tasks.chore(reconcile::run(self.clone()));
    }

    pub fn submit(
        &self,
        request: Request,
    ) -> impl Future<Output = Result<Outcome, Unavailable>> + use<> {
        let rows = request.levels().count();
        self.requests.submit(request, rows)
    }

    /// Up to `limit` of a level's movements, newest first, from the one before `before_seq`.
    pub async fn movements(
        &self,
        key: LevelKey,
        before_seq: Option<i64>,
        limit: i64,
    ) -> Result<Option<Vec<Entry>>, Unavailable> {
        let Some(mut level) = self.levels.one(key.clone()).await? else { return Ok(None) };
        // So that the history that is shown adds up to the level that is shown.
        if level.unbooked() != 0
            && let Ok(Done { subject: Subject::Level(booked), .. }) =
                self.submit(Request::Touch(key)).await?
        {
            level = booked;
        }
        let newest = before_seq.map_or(level.last_seq, |seq| level.last_seq.min(seq - 1));
        let mut session = self.stores.mysql.session();
        Ok(Some(history::read(&mut session, &level.key, newest - limit + 1, newest).await?))
    }
}
