//! The deletes that a committed write is owed, made to survive a crash and a Redis outage.
//!
//! A write commits with a row of `product_outbox`. Its writer then deletes the product and queues
//! the delayed delete in a Redis Stream; every instance polls the table and does the same for rows
//! whose writer didn't. A consumer group makes the delayed delete, and only then does the row go.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use foldhash::HashSet;
use futures_util::future::try_join_all;
use itertools::{Either, Itertools};
use redis::RedisResult;
use uuid::Uuid;

use super::Shared;
use super::invalidation::count_failure;
use super::trust::Source;
use crate::store::keys::Shard;
use crate::store::mysql::{self, Session};
use crate::store::redis::{Script, script};
use crate::store::sql::{List, Sql, sql};
use crate::store::tasks::rest;
use crate::value::Id;

static ENQUEUE: Script = script!("catalog/enqueue.lua");
static TAKE: Script = script!("catalog/take.lua");
static ACKNOWLEDGE: Script = script!("catalog/acknowledge.lua");

const POLL_EVERY: Duration = Duration::from_millis(100);
/// A row stays at least this long after its delete, so that every instance gets to see it.
const ROW_STAYS: Duration = Duration::from_millis(500);
const PAGE_ROWS: i64 = 2_000;
/// Past the delay: when an entry is taken from its consumer, and when its row is queued again.
const RECLAIM_AFTER: Duration = Duration::from_secs(1);
const REQUEUE_AFTER: Duration = Duration::from_secs(4);

/// A row of the outbox, for one product.
pub type Owed = (Uuid, Id);

/// A product of `None` stands for all of them.
pub fn insert<'i>(rows: impl IntoIterator<Item = (Uuid, Option<&'i Id>)>) -> Sql {
    sql!["INSERT INTO product_outbox (id, product) VALUES ", List(rows)]
}

fn delete(rows: impl IntoIterator<Item = Uuid>) -> Sql {
    sql![
        "DELETE product_outbox FROM product_outbox FORCE INDEX (PRIMARY) WHERE id IN (",
        List(rows),
        ")"
    ]
}

/// By its writer's clock.
fn age(row: Uuid) -> Option<Duration> {
    let (seconds, nanos) = row.get_timestamp()?.to_unix();
    (UNIX_EPOCH + Duration::new(seconds, nanos)).elapsed().ok()
}

/// From a write's commit to its delete.
pub fn record_delay(delay: Duration) {
    metrics::histogram!("stockade_product_invalidation_delay_seconds").record(delay);
}

/// A delayed delete that this instance has taken.
struct Taken {
    due: Instant,
    entry_id: String,
    owed: Owed,
}

/// A whole pass over the outbox.
struct Pass {
    started: Instant,
    rows: HashSet<Uuid>,
}

impl Shared {
    /// The delete after the commit, unless someone has made it already. Returns the rows that it was
    /// made for. The copies in memory are the caller's to drop, since a push may be late.
    pub async fn enqueue(&self, rows: &[Owed]) -> RedisResult<Vec<Uuid>> {
        let keys = &self.cache.stores.keys;
        let calls = Shard::split(rows, |(_, id)| Shard::of(id)).map(async |(shard, rows)| {
            let mut call = ENQUEUE.key(self.stream(shard));
            call.arg((self.channel(shard), (self.delay + REQUEUE_AFTER).as_millis()));
            for (row, id) in &rows {
                let row = row.simple().to_string();
                call.key(self.cache.key(id))
                    .key(keys.key(shard, "queued", &[&row]))
                    .arg((id.as_str(), row));
            }
            let deleted: Vec<usize> = self.cache.stores.redis.run(&call).await?;
            Ok(Vec::from_iter(deleted.into_iter().map(|position| rows[position - 1].0)))
        });
        Ok(count_failure(try_join_all(calls).await)?.concat())
    }

    pub async fn keep_relaying(self: Arc<Self>) {
        let mut session = self.cache.stores.mysql.session();
        let (consumer, mut last) = (Id::generate(), None);
        loop {
            let round = async {
                let shards = self.pass(&mut session, &mut last).await?;
                self.consume(shards, &consumer).await
            };
            rest("product_outbox", round.await, POLL_EVERY).await;
        }
    }

    /// Sees to it that each row's delete is made, and returns the shards that have any.
    async fn pass(
        &self,
        session: &mut Session,
        last: &mut Option<Pass>,
    ) -> anyhow::Result<BTreeSet<Shard>> {
        let mut pass = Pass { started: Instant::now(), rows: HashSet::default() };
        let (mut after, mut shards) = (Uuid::nil(), BTreeSet::new());
        loop {
            let page = sql![
                "SELECT id, product FROM product_outbox WHERE id > ",
                after,
                " ORDER BY id LIMIT ",
                PAGE_ROWS
            ];
            let [rows] = session.run([page]).await?;
            let page: Vec<(Uuid, Option<Id>)> = mysql::decode(&rows)?;
            let next = page.get(PAGE_ROWS as usize - 1).map(|(row, _)| *row);
            // First, since it is when the deletes fail that the outbox grows.
            if after.is_nil() {
                let depth = match next {
                    Some(_) => session.count("product_outbox").await?,
                    None => page.len() as i64,
                };
                metrics::gauge!("stockade_product_outbox_depth").set(depth as f64);
            }

            let (owed, everything): (Vec<Owed>, Vec<Uuid>) =
                page.into_iter().partition_map(|(row, id)| {
                    id.map_or(Either::Right(row), |id| Either::Left((row, id)))
                });
            // Whoever makes these deletes in the end, the fault that stops us may lose us their push.
            let deleted = self.enqueue(&owed).await.inspect_err(|_| {
                self.trust.doubt(Source::Outbox);
                self.memory.clear();
            })?;
            deleted.into_iter().filter_map(age).for_each(record_delay);
            for (row, id) in &owed {
                if last.as_ref().is_none_or(|last| !last.rows.contains(row)) {
                    self.memory.invalidate(id);
                }
                pass.rows.insert(*row);
                shards.insert(Shard::of(id));
            }
            if !everything.is_empty() {
                self.invalidate_all().await?;
                session.run([delete(everything)]).await?;
            }
            let Some(next) = next else { break };
            after = next;
        }
        // Rows may have come and gone unseen. Only a new ping shows that their pushes were heard.
        if last.as_ref().is_some_and(|last| last.started.elapsed() >= ROW_STAYS) {
            self.trust.doubt(Source::UnseenRows);
        }
        self.trust.renew(Source::Outbox, pass.started);
        *last = Some(pass);
        Ok(shards)
    }

    /// Takes delayed deletes from the consumer group, and makes them when they are due.
    async fn consume(
        self: &Arc<Self>,
        shards: BTreeSet<Shard>,
        consumer: &Id,
    ) -> anyhow::Result<()> {
        let taken =
            try_join_all(shards.into_iter().map(|shard| self.take(shard, consumer))).await?;
        let taken: Vec<_> = taken.into_iter().flatten().collect();
        if let Some(due) = taken.iter().map(|taken| taken.due).max() {
            let shared = self.clone();
            self.cache.stores.tasks.chore(async move {
                tokio::time::sleep_until(due.into()).await;
                rest("product_delayed_delete", shared.delete_again(&taken).await, Duration::ZERO)
                    .await;
            });
        }
        Ok(())
    }

    async fn take(&self, shard: Shard, consumer: &Id) -> anyhow::Result<Vec<Taken>> {
        let mut call = TAKE.key(self.stream(shard));
        call.arg((consumer.as_str(), (self.delay + RECLAIM_AFTER).as_millis(), PAGE_ROWS / 4));
        let entries: Vec<(String, u64, String, String, u64)> =
            self.cache.stores.redis.run(&call).await?;
        let taken =
            |(entry_id, age_ms, product, row, reclaimed): (String, u64, String, String, u64)| {
                metrics::counter!("stockade_product_deletes_reclaimed_total").increment(reclaimed);
                let due = Instant::now() + self.delay.saturating_sub(Duration::from_millis(age_ms));
                Ok(Taken { due, entry_id, owed: (row.parse()?, Id::trusted(&product)) })
            };
        entries.into_iter().map(taken).collect()
    }

    async fn delete_again(&self, taken: &[Taken]) -> anyhow::Result<()> {
        let stores = &self.cache.stores;
        self.invalidate(taken.iter().map(|taken| &taken.owed.1)).await?;
        let acknowledgements =
            Shard::split(taken, |taken| Shard::of(&taken.owed.1)).map(async |(shard, taken)| {
                let mut call = ACKNOWLEDGE.key(self.stream(shard));
                stores
                    .redis
                    .run::<()>(call.arg(Vec::from_iter(taken.iter().map(|taken| &taken.entry_id))))
                    .await
            });
        try_join_all(acknowledgements).await?;
        tokio::time::sleep(ROW_STAYS.saturating_sub(self.delay)).await;
        stores.mysql.session().run([delete(taken.iter().map(|taken| taken.owed.0))]).await?;
        Ok(())
    }

    fn stream(&self, shard: Shard) -> String {
        self.cache.stores.keys.key(shard, "deletes", &[])
    }
}
