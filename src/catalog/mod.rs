//! Product detail: cache-aside with a TTL, a delayed double delete and a guarded fill.
//!
//! ```text
//! read:  memory -> loader: Redis (a hit, or a lease) -> MySQL -> fill under the lease
//! write: writer: delete -> commit with an outbox row -> delete -> answer ... delayed delete
//! ```

mod audit;
mod cache;
mod invalidation;
mod loader;
mod memory;
mod model;
mod outbox;
mod table;
mod trust;
mod write;
mod writer;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryFutureExt;
use futures_util::future::{Either, ok};
use parking_lot::Mutex;
use redis::RedisResult;
use strum::VariantArray;
use uuid::Uuid;

use self::cache::Cache;
use self::memory::Memory;
pub use self::model::{Document, Layer, Product, Served};
pub use self::table::in_order_after;
use self::trust::{Source, Trust};
pub use self::write::{Conditions, Draft, Edit, Refusal, Write, Written};
use crate::config::CacheConfig;
use crate::limits::PAGE_BYTES;
use crate::store::batch::{self, Batcher};
use crate::store::keys::Shard;
use crate::store::sql::sql;
use crate::store::{Stores, Unavailable, mysql};
use crate::value::Id;

/// What the parts of the catalog share.
struct Shared {
    cache: Cache,
    memory: Memory,
    trust: Trust,
    /// Of the delayed delete.
    delay: Duration,
    /// Products that were invalidated lately, newest first.
    recent: Mutex<VecDeque<Id>>,
    /// When the binlog reader was last heard from, and how far behind it was.
    binlog_lag: Mutex<(Instant, Duration)>,
}

#[derive(Clone)]
pub struct Catalog {
    shared: Arc<Shared>,
    loads: Batcher<Id, Served>,
    writes: Batcher<Write, write::Outcome>,
    /// By layer.
    reads: Arc<[metrics::Counter]>,
}

impl Catalog {
    /// With `binlog`, the cache is trusted only while some instance is following it.
    pub fn open(stores: &Stores, config: &CacheConfig, binlog: bool) -> Self {
        let shared = Arc::new(Shared {
            cache: Cache {
                stores: stores.clone(),
                ttl: Duration::from_secs(config.product_ttl_seconds.get().into()),
            },
            memory: Memory::new(u64::from(config.product_memory_mb) * 1_000_000),
            trust: Trust::new(binlog),
            delay: Duration::from_millis(config.delete_delay_ms.into()),
            recent: Mutex::default(),
            binlog_lag: Mutex::new((Instant::now(), Duration::ZERO)),
        });
        let (loads, batches) = batch::queue("product_reads", &stores.tasks);
        stores.tasks.spawn(loader::run(shared.clone(), batches));
        let (writes, batches) = batch::queue("product_writes", &stores.tasks);
        stores.tasks.spawn(writer::run(shared.clone(), batches));
        let counter = |layer: &Layer| metrics::counter!("stockade_product_reads_total", "layer" => <&str>::from(layer));
        Self { shared, loads, writes, reads: Layer::VARIANTS.iter().map(counter).collect() }
    }

    pub fn start_chores(&self) {
        let tasks = &self.shared.cache.stores.tasks;
        tasks.chore(self.shared.clone().keep_listening());
        tasks.chore(self.shared.clone().keep_relaying());
    }

    pub fn is_trusted(&self) -> bool {
        self.shared.trust.holds_in_memory(Instant::now())
    }

    pub fn read(&self, id: &Id) -> impl Future<Output = Result<Served, Unavailable>> {
        let now = Instant::now();
        let copy = self
            .shared
            .trust
            .holds_in_memory(now)
            .then(|| self.shared.memory.get(id, now))
            .flatten();
        let served = match copy {
            Some(document) => Either::Left(ok(Served { document, layer: Layer::Memory })),
            None => Either::Right(self.loads.submit(id.clone(), 1)),
        };
        served.inspect_ok(|served| self.reads[served.layer as usize].increment(1))
    }

    pub fn write(
        &self,
        write: Write,
        bytes: usize,
    ) -> impl Future<Output = Result<write::Outcome, Unavailable>> + use<> {
        self.writes.submit(write, 4 + bytes / 1024)
    }

    /// Products after `after` in id order, straight from MySQL, and whether there may be more.
    pub async fn page(
        &self,
        mut after: Id,
        limit: i64,
    ) -> Result<(Vec<(Id, Document)>, bool), Unavailable> {
        // A few at a time, since they may be large.
        const CHUNK: i64 = 50;
        let (mut session, _turn) = self.shared.cache.stores.mysql.aside().await?;
        let (mut page, mut bytes) = (Vec::new(), 0);
        loop {
            let wanted = CHUNK.min(limit + 1 - page.len() as i64);
            let [rows] = session
                .run([sql![
                    Product::select_all(),
                    table::in_order_after(&after),
                    " LIMIT ",
                    wanted
                ]])
                .await?;
            for product in mysql::decode::<Product>(&rows)? {
                if page.len() as i64 == limit || bytes > PAGE_BYTES {
                    return Ok((page, true));
                }
                let document = Document::from(&product);
                (bytes, after) = (bytes + document.json.len(), product.id.clone());
                page.push((product.id, document));
            }
            if (rows.len() as i64) < wanted {
                return Ok((page, false));
            }
        }
    }

    /// Drops the given products from every layer, or with `None` all of them.
    pub async fn invalidate(&self, ids: Option<&[Id]>) -> RedisResult<()> {
        match ids {
            Some(ids) => self.shared.invalidate(ids).await,
            None => self.shared.invalidate_all().await,
        }
    }

    /// Leaves that to the outbox, for when Redis is back.
    pub async fn invalidate_later(&self, ids: Option<&[Id]>) -> Result<(), Unavailable> {
        let products = ids.map_or(vec![None], |ids| ids.iter().map(Some).collect());
        let rows = outbox::insert(products.into_iter().map(|id| (Uuid::now_v7(), id)));
        self.shared.cache.stores.mysql.aside().await?.0.run([rows]).await?;
        self.shared.trust.doubt(Source::Outbox);
        Ok(())
    }

    /// The channel and the message with which the binlog reader tells every instance its lag.
    pub fn binlog_announcement(&self, lag: Duration) -> (String, String) {
        (self.shared.channel(Shard(0)), Shared::binlog_message(lag))
    }

    /// The age of the newest moment up to which changes made in SQL are known to be dealt with.
    pub fn binlog_lag(&self) -> Duration {
        let (heard, lag) = *self.shared.binlog_lag.lock();
        heard.elapsed() + lag
    }

    pub fn binlog_is_current(&self) -> bool {
        self.shared.trust.holds_for(Source::Binlog)
    }
}
