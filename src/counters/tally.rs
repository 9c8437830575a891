//! What MySQL has of the counts, in memory, and how a journal entry changes it. No I/O.

use std::collections::BTreeSet;

use foldhash::HashMap;
use rangemap::RangeSet;
use uuid::Uuid;

use super::model::{Change, CountKey, Counted, Entry, Outcome, Pair, Refusal, Vote};
use crate::limits::MAX_NUMBER;
use crate::store::keys::SHARDS;
use crate::value::{Id, Time};

/// The sequence numbers of a writer that MySQL has, for each shard. Nearly always one range; a
/// second appears when another instance flushes past entries that Redis lost, and the writer
/// can then still fill the gap.
pub type Applied = [RangeSet<u64>; SHARDS];

/// Rows that were asked for and don't exist are here too, as zero.
#[derive(Default)]
pub struct Tally {
    pub totals: HashMap<CountKey, i64>,
    pub votes: HashMap<Pair, Vote>,
    /// Deltas, by idempotency key.
    pub receipts: HashMap<Uuid, i64>,
    pub writers: HashMap<Id, Applied>,
    /// The flush that these are as of.
    pub version: i64,
    pub now: Time,
    pub changed: Changed,
}

#[derive(Default)]
pub struct Changed {
    pub totals: BTreeSet<CountKey>,
    pub votes: BTreeSet<Pair>,
    pub receipts: BTreeSet<Uuid>,
    pub writers: BTreeSet<Id>,
}

impl Tally {
    /// An outcome for each change, or `None` if the entry was applied before.
    pub fn apply(&mut self, entry: &Entry) -> Option<Vec<Outcome>> {
        let applied = &mut self.writers.entry(entry.writer.clone()).or_default()[entry.shard.0];
        if applied.contains(&entry.seq) {
            return None;
        }
        applied.insert(entry.seq..entry.seq + 1);
        self.changed.writers.insert(entry.writer.clone());
        let acknowledged = entry.journal_id.is_some();
        Some(entry.changes.iter().map(|change| self.change(change, acknowledged)).collect())
    }

    fn change(&mut self, change: &Change, acknowledged: bool) -> Outcome {
        let key = change.count();
        let count = self.totals.get(&key).copied().unwrap_or(0);
        let (delta, liked) = match change {
            Change::Like(item, user, liked, stamp_us) => {
                (self.vote((item.clone(), user.clone()), *liked, *stamp_us), *liked)
            }
            &Change::Add(_, delta, receipt) => {
                match receipt.and_then(|receipt| self.receipts.get(&receipt)) {
                    Some(&first) if first == delta => {
                        return Ok(Counted { count, liked: false, replayed: true });
                    }
                    Some(_) => return Err(Refusal::KeyReused),
                    None => {}
                }
                // Entries are flushed in any order, so a total may pass the limit on its way.
                if !acknowledged
                    && count.saturating_add(delta).unsigned_abs() > MAX_NUMBER.unsigned_abs()
                {
                    return Err(Refusal::TooLarge);
                }
                self.receipts.extend(receipt.map(|receipt| (receipt, delta)));
                self.changed.receipts.extend(receipt);
                (delta, false)
            }
        };
        let count = count.saturating_add(delta);
        self.totals.insert(key.clone(), count);
        self.changed.totals.insert(key);
        Ok(Counted { count, liked, replayed: false })
    }

    /// Keeps the later vote, and says by how much that moves the item's count.
    fn vote(&mut self, pair: Pair, liked: bool, stamp_us: Option<i64>) -> i64 {
        let last = self.votes.entry(pair.clone()).or_default();
        // The end of this millisecond: a vote that Redis stamped within it came first.
        let stamp_us = stamp_us.unwrap_or((self.now.0 * 1000 + 999).max(last.stamp_us + 1));
        if stamp_us <= last.stamp_us {
            return 0;
        }
        let before = std::mem::replace(last, Vote { liked, stamp_us });
        self.changed.votes.insert(pair);
        i64::from(liked) - i64::from(before.liked)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::store::keys::Shard;

    /// Entry `n` has user `n % 4` vote, and adds `n` to a counter under key `n % 7`, or none.
    fn entry(n: usize, liked: bool) -> Entry {
        let name = Id::trusted("a");
        let (delta, receipt) = if n.is_multiple_of(2) {
            (n as i64, None)
        } else {
            (1, Some(Uuid::from_u128(n as u128 % 7)))
        };
        Entry {
            writer: Id::trusted(&(n % 2).to_string()),
            shard: Shard(0),
            seq: n as u64 / 2,
            journal_id: Some(String::new()),
            follows_unflushed: false,
            changes: vec![
                Change::Like(
                    name.clone(),
                    Id::trusted(&(n % 4).to_string()),
                    liked,
                    Some(n as i64 + 1),
                ),
                Change::Add(name, delta, receipt),
            ],
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn totals_do_not_depend_on_order_or_repeats(
            votes in prop::collection::vec(any::<bool>(), 20),
            order in Just(Vec::from_iter((0..20).chain(0..20))).prop_shuffle(),
        ) {
            let mut tally = Tally::default();
            for n in order {
                tally.apply(&entry(n, votes[n]));
            }
            let last_votes = votes[16..].iter().filter(|liked| **liked).count() as i64;
            prop_assert_eq!(tally.totals[&CountKey::likes(Id::trusted("a"))], last_votes);
            prop_assert_eq!(tally.totals[&CountKey::counter(Id::trusted("a"))], (0..20).step_by(2).sum::<i64>() + 7);
        }
    }
}
