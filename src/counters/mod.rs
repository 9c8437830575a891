//! Likes and counters. Redis holds the live counts and answers at once; MySQL gets the changes
//! afterwards, in batches, each exactly once.
//!
//! ```text
//! request -> intake -> script: INCRBY, journal -> answer
//!                                         \-> flush: tally, commit -> drop from the journal, verify
//! ```

mod audit;
mod flush;
mod intake;
mod live;
mod model;
mod retention;
mod tables;
mod tally;

use self::flush::Flusher;
use self::intake::Intake;
pub use self::model::{Action, CountKey, Counted, Refusal, Request};
use self::model::{Kind, Outcome};
use self::tables::{Flushes, Total, Wanted};
use crate::store::batch::{self, Batcher};
use crate::store::sample::Sampler;
use crate::store::{Health, Stores, Unavailable};
use crate::value::Id;

#[derive(Clone)]
pub struct Counters {
    stores: Stores,
    flusher: Flusher,
    sampler: Sampler<Total>,
    reads: Batcher<Vec<Request>, Vec<Outcome>>,
    writes: Batcher<Vec<Request>, Vec<Outcome>>,
}

impl Counters {
    pub fn open(stores: &Stores, backlog_changes: usize) -> Self {
        let flusher = Flusher::new(stores, backlog_changes);
        stores.tasks.chore(flusher.clone().keep_flushing());
        let [reads, writes] = ["count_reads", "count_writes"].map(|name| {
            let (batcher, batches) = batch::queue(name, &stores.tasks);
            stores.tasks.spawn(Intake::new(stores, flusher.clone()).run(batches));
            batcher
        });
        Self { stores: stores.clone(), flusher, sampler: Sampler::of("counts"), reads, writes }
    }

    pub fn start_chores(&self) {
        self.stores.tasks.chore(self.flusher.clone().keep_claiming());
        self.stores.tasks.chore(retention::run(self.stores.mysql.clone()));
    }

    pub fn health(&self) -> &Health {
        self.flusher.health()
    }

    pub async fn write(&self, request: Request) -> Result<Outcome, Unavailable> {
        let kind = request.count.kind;
        let outcome = self.writes.submit(vec![request], 1).await?[0];
        Ok(outcome.map(|counted| shown(kind, counted)))
    }

    /// The counts, in order, each with whether `user` likes it.
    pub async fn read(
        &self,
        counts: &[CountKey],
        user: Option<&Id>,
    ) -> Result<Vec<Counted>, Unavailable> {
        let read = |count: &CountKey| Request {
            count: count.clone(),
            action: Action::Read { user: user.cloned() },
        };
        let outcomes = self.reads.submit(counts.iter().map(read).collect(), counts.len()).await?;
        Ok(counts
            .iter()
            .zip(outcomes.into_iter().flatten())
            .map(|(count, counted)| shown(count.kind, counted))
            .collect())
    }

    /// What MySQL has of the counts so far.
    pub async fn stored(&self, counts: &[CountKey]) -> Result<Vec<i64>, Unavailable> {
        let wanted = Wanted { totals: counts.iter().cloned().collect(), ..Wanted::default() };
        let (mut session, _turn) = self.stores.mysql.aside().await?;
        let tally = tables::read(&mut session, wanted, Flushes::Ignore).await?;
        Ok(counts.iter().map(|count| tally.totals[count]).collect())
    }
}

/// For a moment after a fault, Redis may have an unlike without its like.
fn shown(kind: Kind, counted: Counted) -> Counted {
    let count = if kind == Kind::Likes { counted.count.max(0) } else { counted.count };
    Counted { count, ..counted }
}
