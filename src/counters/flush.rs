//! Takes journal entries to MySQL in batches: this instance's own, and those of one that died.
//!
//! An entry is in Redis and in its writer's memory until MySQL has it, so losing either loses nothing.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::Retryable;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::live::Live;
use super::model::{Change, Entry, Outcome};
use super::tables::{self, Flushes, Wanted};
use super::tally::Tally;
use crate::store::keys::Shard;
use crate::store::mysql;
use crate::store::tasks::rest;
use crate::store::{Health, Stores, retries};
use crate::value::Id;

const FLUSH_EVERY: Duration = Duration::from_millis(200);
const CLAIM_EVERY: Duration = Duration::from_millis(250);
/// Of one transaction. A backlog of this size is flushed at once.
const FLUSH_CHANGES: usize = 4_000;
/// Past this, writers slow to MySQL's pace, which keeps the lag under a second.
const PACING_CHANGES: usize = 2 * FLUSH_CHANGES;

#[derive(Clone)]
pub struct Flusher(Arc<Shared>);

struct Shared {
    stores: Stores,
    backlog: Mutex<Backlog>,
    most_changes: usize,
    /// Held while flushing the backlog's front.
    turn: tokio::sync::Mutex<()>,
    wanted: Notify,
    flushed: Notify,
    health: Health,
}

#[derive(Default)]
struct Backlog {
    entries: VecDeque<(Instant, Arc<Entry>)>,
    changes: usize,
}

impl Flusher {
    pub fn new(stores: &Stores, most_changes: usize) -> Self {
        Self(Arc::new(Shared {
            stores: stores.clone(),
            backlog: Mutex::default(),
            most_changes,
            turn: Default::default(),
            wanted: Notify::new(),
            flushed: Notify::new(),
            health: Health::new("counter_flush"),
        }))
    }

    pub fn health(&self) -> &Health {
        &self.0.health
    }

    pub fn keep(&self, entry: Entry) {
        let mut backlog = self.0.backlog.lock();
        backlog.changes += entry.changes.len();
        backlog.entries.push_back((Instant::now(), Arc::new(entry)));
        if backlog.changes >= FLUSH_CHANGES {
            self.0.wanted.notify_one();
        }
    }

    /// Whether more may be accepted. Waits a while first if MySQL is working, and behind.
    pub async fn has_room(&self) -> bool {
        let changes = || self.0.backlog.lock().changes;
        if changes() > PACING_CHANGES && self.0.health.is_up() {
            let _ = timeout(FLUSH_EVERY, self.0.flushed.notified()).await;
        }
        changes() < self.0.most_changes
    }

    pub async fn keep_flushing(self) {
        loop {
            let _ = timeout(FLUSH_EVERY, self.0.wanted.notified()).await;
            let result = self.flush_with(&[]).await;
            self.0.health.report(&result);
            self.measure();
            if result.is_err() {
                sleep(FLUSH_EVERY).await;
            }
        }
    }

    /// The last flush of an instance that is stopping.
    pub async fn finish(&self) {
        if let Err(error) = (|| self.flush_with(&[])).retry(retries()).await {
            tracing::error!(%error, "counts are left in Redis, for another instance to flush");
        }
    }

    /// Flushes the backlog as it stands, and then `direct`, whose outcomes it returns.
    pub async fn flush_with(
        &self,
        direct: &[Entry],
    ) -> Result<Vec<Option<Vec<Outcome>>>, mysql::Error> {
        let _turn = self.0.turn.lock().await;
        let mut left = self.0.backlog.lock().entries.len();
        while left > 0 {
            // They stay in the backlog until they are committed.
            let front = {
                let backlog = self.0.backlog.lock();
                let mut changes = 0;
                let fits = |entry: &Arc<Entry>| {
                    let before = changes;
                    changes += entry.changes.len();
                    before < FLUSH_CHANGES
                };
                Vec::from_iter(
                    backlog.entries.iter().map(|(_, entry)| entry.clone()).take_while(fits),
                )
            };
            self.flush_earlier_votes(&front).await?;
            self.flush(&Vec::from_iter(front.iter().map(Arc::as_ref))).await?;
            left = left.saturating_sub(front.len());
            {
                let mut backlog = self.0.backlog.lock();
                backlog.entries.drain(..front.len());
                backlog.changes -= front.iter().map(|entry| entry.changes.len()).sum::<usize>();
            }
            self.0.flushed.notify_waiters();
        }
        self.flush(&Vec::from_iter(direct)).await
    }

    /// A vote's effect in the journal is reckoned from the same user's vote before it. If it
    /// reached MySQL ahead of that one, the stored total plus the journal would be wrong, and a
    /// live count that is right would be set to that. So what other writers journalled ahead of
    /// such a vote is flushed first.
    async fn flush_earlier_votes(&self, own: &[Arc<Entry>]) -> Result<(), mysql::Error> {
        let live = Live(self.0.stores.clone());
        let following = own.iter().filter(|entry| entry.follows_unflushed);
        let latest = BTreeMap::from_iter(following.map(|entry| (entry.shard, entry)));
        let mut last = Vec::new();
        loop {
            // A Redis that fails has no count to be kept right.
            let shards = join_all(latest.values().map(|entry| live.preceding(entry))).await;
            let shards = Vec::from_iter(shards.into_iter().flatten());
            if !is_new(&shards, &mut last) {
                return Ok(());
            }
            let own = latest.values().next().map(|entry| &entry.writer);
            self.take_over(&Vec::from_iter(shards.iter().flatten()), own).await?;
        }
    }

    /// Flushes entries that were read from the journal, and counts those of others that were new.
    async fn take_over(&self, entries: &[&Entry], own: Option<&Id>) -> Result<(), mysql::Error> {
        let applied = entries.iter().zip(self.flush(entries).await?);
        let claimed =
            applied.filter(|(entry, outcomes)| outcomes.is_some() && own != Some(&entry.writer));
        metrics::counter!("stockade_counter_claimed_entries_total")
            .increment(claimed.count() as u64);
        Ok(())
    }

    /// One transaction. Running it again is harmless, so a commit in doubt needs no care.
    async fn flush(&self, entries: &[&Entry]) -> Result<Vec<Option<Vec<Outcome>>>, mysql::Error> {
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        let mut wanted = Wanted::default();
        for entry in entries {
            wanted.writers.insert(entry.writer.clone());
            for change in &entry.changes {
                wanted.totals.insert(change.count());
                match change {
                    Change::Add(_, _, receipt) => wanted.receipts.extend(receipt),
                    Change::Like(item, user, ..) => {
                        wanted.votes.extend([(item.clone(), user.clone())])
                    }
                }
            }
        }
        let mut session = self.0.stores.mysql.session();
        session.begin();
        let mut tally = tables::read(&mut session, wanted, Flushes::Lock).await?;
        let outcomes: Vec<_> = entries.iter().map(|entry| tally.apply(entry)).collect();
        tally.version += 1;
        session.commit(tables::writes(&tally)).await?;

        let changes: usize = outcomes.iter().flatten().map(Vec::len).sum();
        metrics::histogram!("stockade_counter_flush_size").record(changes as f64);
        self.acknowledge(entries, &tally).await;
        Ok(outcomes)
    }

    /// Drops flushed entries from the journal, and sets the counts that they touched right. If
    /// this fails, the entries are claimed later and found to be applied.
    async fn acknowledge(&self, entries: &[&Entry], tally: &Tally) {
        let live = &Live(self.0.stores.clone());
        let calls = Shard::split(tally.totals.keys(), |count| count.shard()).map(
            |(shard, counts)| async move {
                let of_shard = entries.iter().filter(|entry| entry.shard == shard);
                let ids: Vec<_> =
                    of_shard.filter_map(|entry| entry.journal_id.as_deref()).collect();
                live.verify(shard, &counts, tally, &ids, true)
                    .await
                    .ok()
                    .flatten()
                    .map_or(0, |wrong| wrong.len() as u64)
            },
        );
        let repairs = join_all(calls).await.into_iter().sum();
        metrics::counter!("stockade_counter_repairs_total").increment(repairs);
    }

    fn measure(&self) {
        let backlog = self.0.backlog.lock();
        let lag = backlog.entries.front().map_or(Duration::ZERO, |(since, _)| since.elapsed());
        metrics::gauge!("stockade_counter_flush_lag_seconds").set(lag);
        metrics::gauge!("stockade_counter_backlog").set(backlog.changes as f64);
    }

    pub async fn keep_claiming(self) {
        loop {
            rest("counter_claim", self.claim().await, CLAIM_EVERY).await;
        }
    }

    async fn claim(&self) -> anyhow::Result<()> {
        let (live, mysql) = (Live(self.0.stores.clone()), &self.0.stores.mysql);
        let mut last = Vec::new();
        // Its own old entries would look abandoned to an instance that is behind.
        while mysql.health.is_up() && self.0.backlog.lock().changes <= PACING_CHANGES {
            // A shard that can't be read must not keep the others waiting.
            let shards = join_all(Shard::all().map(|shard| live.abandoned(shard))).await;
            let shards = Vec::from_iter(shards.into_iter().flatten());
            if !is_new(&shards, &mut last) {
                break;
            }
            for entries in &shards {
                self.take_over(&Vec::from_iter(entries), None).await?;
            }
        }
        Ok(())
    }
}

/// Whether these fronts of journals have entries, and aren't the `last` ones, which a Redis that
/// failed to drop them would give again.
fn is_new(shards: &[Vec<Entry>], last: &mut Vec<Option<String>>) -> bool {
    let ids = shards.iter().filter_map(|entries| Some(entries.first()?.journal_id.clone()));
    let before = std::mem::replace(last, ids.collect());
    !last.is_empty() && *last != before
}
