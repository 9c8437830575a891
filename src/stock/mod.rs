//! Stock that never oversells. The gate in Redis shields; the ledger in MySQL decides.
//!
//! ```text
//! request -> intake -> gate --admitted--> ledger: lock, rules, write, commit -> answer
//!                           \--refused--> screen: reads without locks -> answer, or on to the ledger
//! ```

mod audit;
mod books;
mod buyers;
mod commits;
mod expiry;
mod feed;
mod gate;
mod history;
mod intake;
mod lanes;
mod ledger;
mod lists;
mod locking;
mod model;
mod reconcile;
mod request;
mod retention;
mod rules;
mod sale;
mod screen;
mod tables;
mod winners;

pub use self::feed::{Cursor, Event, Happening};
pub use self::history::Entry;
pub use self::model::*;
pub use self::request::*;
pub use self::sale::SaleRules;
use crate::store::batch::{self, Batcher};
use crate::store::record::Reader;
use crate::store::sample::Sampler;
use crate::store::{Stores, Unavailable};

type Job = batch::Job<Request, Outcome>;

#[derive(Clone)]
pub struct Stock {
    stores: Stores,
    requests: Batcher<Request, Outcome>,
    sampler: Sampler<Level>,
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
            sampler: Sampler::of("stock_levels"),
            levels: Reader::start("level_reads", stores),
            reservations: Reader::start("reservation_reads", stores),
        }
    }

    pub fn start_chores(&self, retention_days: i64) {
        self.stores.tasks.chore(retention::run(self.clone(), retention_days));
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
}
