//! Live availability and like counts.
//!
//! One poll reads all that anyone follows, so the stores' work grows with the subjects and not with
//! the followers, and changes from any instance or from SQL are seen alike. Followers compare its
//! result with what they last sent. Nothing is queued for them, so a slow one holds up nobody.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use itertools::{Either, Itertools};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::counters::{CountKey, Counters};
use crate::limits::{BATCH_ENTRIES, LIVE_STREAMS, LIVE_SUBJECTS, SHOPPER_STREAMS};
use crate::stock::{LevelKey, Stock};
use crate::store::Unavailable;
use crate::store::tasks::rest;
use crate::value::Id;

const POLL_EVERY: Duration = Duration::from_millis(100);
/// With very many subjects, polls slow down so that they leave the stores to requests.
const REST_PER_WORK: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Level(LevelKey),
    Likes(Id),
}

type Values = HashMap<Subject, i64>;

#[derive(Clone)]
pub struct Live(Arc<Shared>);

struct Shared {
    stock: Stock,
    counters: Counters,
    followers: Mutex<Followers>,
    /// When the last poll began, and what it found.
    polled: watch::Sender<(Instant, Values)>,
}

/// How many subscriptions there are to each subject, and of each shopper.
#[derive(Default)]
struct Followers {
    subjects: HashMap<Subject, usize>,
    shoppers: HashMap<Id, usize>,
}

pub struct Subscription {
    live: Live,
    shopper: Option<Id>,
    /// With what was last sent of each.
    subjects: Vec<(Subject, Option<i64>)>,
    unsent: Option<Values>,
    since: Instant,
    polled: watch::Receiver<(Instant, Values)>,
}

impl Live {
    pub fn new(stock: &Stock, counters: &Counters) -> Self {
        Self(Arc::new(Shared {
            stock: stock.clone(),
            counters: counters.clone(),
            followers: Mutex::default(),
            polled: watch::Sender::new((Instant::now(), Values::default())),
        }))
    }

    /// `None` for a shopper who has too many already.
    pub async fn subscribe(
        &self,
        subjects: Vec<Subject>,
        shopper: Option<Id>,
    ) -> Result<Option<Subscription>, Unavailable> {
        let subjects: Vec<_> = subjects.into_iter().unique().collect();
        let mut subscription = {
            let Followers { subjects: followed, shoppers } = &mut *self.0.followers.lock();
            let new = subjects.iter().filter(|subject| !followed.contains_key(subject)).count();
            if self.0.polled.receiver_count() >= LIVE_STREAMS
                || followed.len() + new > LIVE_SUBJECTS
            {
                return Err(Unavailable::Overloaded);
            }
            match shopper.clone().map(|shopper| shoppers.entry(shopper).or_default()) {
                Some(streams) if *streams >= SHOPPER_STREAMS => return Ok(None),
                Some(streams) => *streams += 1,
                None => {}
            }
            subjects.iter().for_each(|subject| *followed.entry(subject.clone()).or_default() += 1);
            Subscription {
                live: self.clone(),
                shopper,
                subjects: subjects.iter().map(|subject| (subject.clone(), None)).collect(),
                unsent: None,
                since: Instant::now(),
                polled: self.0.polled.subscribe(),
            }
        };
        let (values, read) = self.read(subjects).await;
        read?;
        (subscription.unsent, subscription.since) = (Some(values), Instant::now());
        Ok(Some(subscription))
    }

    pub async fn keep_polling(self) {
        loop {
            let started = Instant::now();
            let subjects = self.0.followers.lock().subjects.keys().cloned().collect();
            let (values, read) = self.read(subjects).await;
            self.0.polled.send_replace((started, values));
            metrics::gauge!("stockade_live_streams").set(self.0.polled.receiver_count() as f64);
            rest(
                "live",
                read,
                (started.elapsed() * REST_PER_WORK).clamp(POLL_EVERY, LONGEST_PAUSE),
            )
            .await;
        }
    }

    /// What could be read, and whether that is all. Likes go on while MySQL is down.
    async fn read(&self, subjects: Vec<Subject>) -> (Values, Result<(), Unavailable>) {
        let (levels, items): (Vec<_>, Vec<_>) =
            subjects.into_iter().partition_map(|subject| match subject {
                Subject::Level(key) => Either::Left(key),
                Subject::Likes(item) => Either::Right(CountKey::likes(item)),
            });
        let (mut values, mut all) = (Values::default(), Ok(()));
        for keys in levels.chunks(BATCH_ENTRIES) {
            all = all.and(self.0.stock.levels.many(keys.into()).await.map(|levels| {
                let available = levels
                    .iter()
                    .map(|level| level.as_ref().map_or(0, |level| level.figures.available()));
                values.extend(keys.iter().cloned().map(Subject::Level).zip(available));
            }));
        }
        for keys in items.chunks(BATCH_ENTRIES) {
            all = all.and(self.0.counters.read(keys, None).await.map(|counts| {
                let items = keys.iter().map(|key| Subject::Likes(key.name.clone()));
                values.extend(items.zip(counts.iter().map(|counted| counted.count)));
            }));
        }
        (values, all)
    }
}

impl Subscription {
    /// Waits until some values differ from those that it last gave. Safe to cancel.
    pub async fn changes(&mut self) -> Vec<(Subject, i64)> {
        let mut changes = self
            .unsent
            .take()
            .map(|first| differing(&mut self.subjects, &first))
            .unwrap_or_default();
        while changes.is_empty() {
            self.polled.changed().await.expect("the subscription keeps the sender");
            let (started, values) = &*self.polled.borrow_and_update();
            // A poll that began before our own first read ended may have older values.
            if *started > self.since {
                changes = differing(&mut self.subjects, values);
            }
        }
        changes
    }
}

fn differing(sent: &mut [(Subject, Option<i64>)], values: &Values) -> Vec<(Subject, i64)> {
    let changed = sent.iter_mut().filter_map(|(subject, sent)| {
        let value = *values.get(subject)?;
        (sent.replace(value) != Some(value)).then(|| (subject.clone(), value))
    });
    changed.collect()
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut followers = self.live.0.followers.lock();
        self.subjects.iter().for_each(|(subject, _)| count_out(&mut followers.subjects, subject));
        self.shopper.iter().for_each(|shopper| count_out(&mut followers.shoppers, shopper));
    }
}

fn count_out<K: Eq + std::hash::Hash>(counts: &mut HashMap<K, usize>, key: &K) {
    match counts.get_mut(key) {
        Some(count @ 2..) => *count -= 1,
        _ => drop(counts.remove(key)),
    }
}
