//! The way of a batch: what Redis can't know is read from MySQL, then one script a shard answers.
//! If Redis fails, the batch goes straight to MySQL.

use std::time::Duration;

use futures_util::future::join_all;

use super::flush::Flusher;
use super::live::Live;
use super::model::{Action, Counted, Entry, Outcome, Refusal, Request};
use super::tables::{self, Flushes, Wanted};
use super::tally::Tally;
use crate::store::batch::{Batches, fail};
use crate::store::keys::{SHARDS, Shard};
use crate::store::mysql::{self, Session};
use crate::store::{Stores, Unavailable};
use crate::value::Id;

/// A MySQL that hangs must not keep Redis from answering for long.
const READ_DEADLINE: Duration = Duration::from_secs(1);

pub type Answer = Result<Outcome, Unavailable>;

/// A request in a batch, and its answer once it has one.
struct Slot<'r> {
    request: &'r Request,
    answer: Option<Answer>,
}

pub struct Intake {
    live: Live,
    flusher: Flusher,
    session: Session,
    writer: Id,
    next_seq: [u64; SHARDS],
}

impl Intake {
    pub fn new(stores: &Stores, flusher: Flusher) -> Self {
        let session = stores.mysql.session().with_deadline(READ_DEADLINE);
        Self {
            live: Live(stores.clone()),
            flusher,
            session,
            writer: Id::generate(),
            next_seq: [0; SHARDS],
        }
    }

    /// Serves a queue of reads, or one of writes. A backlog holds up only the writes.
    pub async fn run(mut self, mut batches: Batches<Vec<Request>, Vec<Outcome>>) {
        while let Some(jobs) = batches.next().await {
            let requests = jobs.iter().flat_map(|job| &job.request);
            let mut slots: Vec<_> =
                requests.map(|request| Slot { request, answer: None }).collect();
            let writes =
                slots.iter().any(|slot| !matches!(slot.request.action, Action::Read { .. }));
            if writes && !self.flusher.has_room().await {
                fail(jobs, Unavailable::Backlog);
                continue;
            }
            self.decide(&mut slots).await;

            let answers: Vec<_> = slots
                .into_iter()
                .map(|slot| slot.answer.unwrap_or(Err(Unavailable::Database)))
                .collect();
            let mut answers = answers.as_slice();
            for job in jobs {
                let own = answers.split_off(..job.request.len()).unwrap_or_default();
                job.answer(own.iter().copied().collect());
            }
        }
        self.flusher.finish().await;
    }

    async fn decide(&mut self, slots: &mut [Slot<'_>]) {
        // Most counts are live, so at first totals are read only along with votes and keys.
        for every_total in [false, true] {
            let open = slots.iter().filter(|slot| slot.answer.is_none()).map(|slot| slot.request);
            let needy = open.filter(|request| {
                every_total || request.pair().is_some() || request.receipt().is_some()
            });
            let stored = self.read(needy).await.ok();
            let open = slots.iter_mut().filter(|slot| slot.answer.is_none()).collect();
            self.in_redis(open, stored.as_ref()).await;
        }
    }

    async fn read(
        &mut self,
        requests: impl Iterator<Item = &Request>,
    ) -> Result<Tally, mysql::Error> {
        let mut wanted = Wanted::default();
        for request in requests {
            wanted.totals.insert(request.count.clone());
            wanted.votes.extend(request.pair());
            wanted.receipts.extend(request.receipt());
        }
        tables::read(&mut self.session, wanted, Flushes::Ignore).await
    }

    async fn in_redis(&mut self, slots: Vec<&mut Slot<'_>>, stored: Option<&Tally>) {
        // A retry whose key MySQL has only reads the count.
        let first_delta = |request: &Request| stored?.receipts.get(&request.receipt()?).copied();
        let shards: Vec<_> = Shard::split(slots, |slot| slot.request.count.shard()).collect();
        let this = &*self;
        let calls = shards.iter().map(|(shard, slots)| async move {
            let reads: Vec<_> = slots
                .iter()
                .map(|slot| {
                    first_delta(slot.request).map(|_| Request {
                        count: slot.request.count.clone(),
                        action: Action::Read { user: None },
                    })
                })
                .collect();
            let requests: Vec<_> = slots
                .iter()
                .zip(&reads)
                .map(|(slot, read)| read.as_ref().unwrap_or(slot.request))
                .collect();
            this.live.apply((&this.writer, *shard, this.next_seq[shard.0]), &requests, stored).await
        });
        let replies = join_all(calls).await;

        let mut failed = Vec::new();
        for ((shard, slots), reply) in shards.into_iter().zip(replies) {
            let Ok(applied) = reply else {
                failed.push((shard, slots));
                continue;
            };
            // Kept before anyone is answered, so that the change is in two places from then on.
            if let Some(entry) = applied.entry {
                self.next_seq[shard.0] += 1;
                self.flusher.keep(entry);
            }
            for (slot, outcome) in slots.into_iter().zip(applied.outcomes) {
                slot.answer = outcome.map(|outcome| {
                    match (first_delta(slot.request), &slot.request.action) {
                        (Some(first), Action::Add { delta, .. }) if first != *delta => {
                            Ok(Err(Refusal::KeyReused))
                        }
                        (Some(_), _) => {
                            Ok(outcome.map(|counted| Counted { replayed: true, ..counted }))
                        }
                        (None, _) => Ok(outcome),
                    }
                });
            }
        }
        if !failed.is_empty() {
            self.in_mysql(failed).await;
        }
    }

    /// The script may have run all the same. The entry keeps its number, so only one copy counts.
    async fn in_mysql(&mut self, shards: Vec<(Shard, Vec<&mut Slot<'_>>)>) {
        let (mut entries, mut writes, mut reads) = (Vec::new(), Vec::new(), Vec::new());
        for (shard, slots) in shards {
            let (changing, reading): (Vec<_>, Vec<_>) =
                slots.into_iter().partition(|slot| slot.request.change().is_some());
            reads.extend(reading);
            if !changing.is_empty() {
                let changes = changing.iter().filter_map(|slot| slot.request.change()).collect();
                entries.push(Entry {
                    writer: self.writer.clone(),
                    shard,
                    seq: self.next_seq[shard.0],
                    journal_id: None,
                    changes,
                    follows_unflushed: false,
                });
                self.next_seq[shard.0] += 1;
                writes.push(changing);
            }
        }
        metrics::counter!("stockade_counter_direct_batches_total").increment(1);

        let mut outcomes = self.flusher.flush_with(&entries).await.unwrap_or_default().into_iter();
        for slots in writes {
            // No outcomes: MySQL failed, or took Redis's copy, of which we don't know the results.
            let mut outcomes = outcomes.next().flatten().unwrap_or_default().into_iter();
            for slot in slots {
                slot.answer = Some(outcomes.next().ok_or(Unavailable::Database));
            }
        }

        let requests: Vec<_> = reads.iter().map(|slot| slot.request).collect();
        let stored = self.read(requests.into_iter()).await.map_err(Unavailable::from);
        for slot in reads {
            let answer = stored.as_ref().map_err(|why| *why).map(|stored| {
                let liked = slot.request.pair().is_some_and(|pair| stored.votes[&pair].liked);
                Ok(Counted { count: stored.totals[&slot.request.count], liked, replayed: false })
            });
            slot.answer = Some(answer);
        }
    }
}
