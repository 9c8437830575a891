//! The way of a read that missed in memory: Redis, then MySQL under a lease, then the fills.
//!
//! A read only ever shares a load that began after it did, so it sees every write that was
//! acknowledged before it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::Shared;
use super::cache::{LEASE, Loaded, Lookup};
use super::memory::Ticket;
use super::model::{Document, Layer, Product, Served};
use crate::limits::QUEUE_WAIT;
use crate::store::batch::{self, Batches};
use crate::store::keys::Shard;
use crate::store::record::Record;
use crate::store::{Unavailable, pauses};
use crate::value::Id;

/// Loads from MySQL at once. Past it, reads queue and share larger batches.
const LOADS: usize = 8;
/// The first pause of a read that waits on someone else's lease.
const LOOK_AGAIN: Duration = Duration::from_millis(1);

type Job = batch::Job<Id, Served>;

/// The reads of one product in a batch.
struct Want {
    id: Id,
    jobs: Vec<Job>,
    ticket: Ticket,
    /// The leases that it has waited on.
    awaited: Vec<Vec<u8>>,
}

impl Want {
    /// All but the first read shared its trip.
    fn answer(self, document: Option<&Document>, layer: Layer) {
        for (n, job) in self.jobs.into_iter().enumerate() {
            let layer = if layer == Layer::Mysql && n > 0 { Layer::Collapsed } else { layer };
            job.answer(Ok(Served { document: document.cloned(), layer }));
        }
    }
}

#[derive(Clone)]
struct Loader {
    shared: Arc<Shared>,
    loads: Arc<Semaphore>,
}

pub async fn run(shared: Arc<Shared>, mut batches: Batches<Id, Served>) {
    let loader = Loader { shared, loads: Arc::new(Semaphore::new(LOADS)) };
    while let Some(jobs) = batches.next().await {
        let mut by_id = HashMap::<Id, Vec<Job>>::default();
        for job in jobs {
            by_id.entry(job.request.clone()).or_default().push(job);
        }
        let memory = &loader.shared.memory;
        let wants = by_id.into_iter().map(|(id, jobs)| Want {
            ticket: memory.ticket(&id),
            id,
            jobs,
            awaited: Vec::new(),
        });
        let waiting = loader.look(wants.collect(), Layer::Redis).await;
        if !waiting.is_empty() {
            loader.shared.cache.stores.tasks.spawn(loader.clone().wait(waiting));
        }
    }
}

impl Loader {
    /// Answers hits, starts loads, and returns the wants that someone else is loading.
    async fn look(&self, wants: Vec<Want>, hit_layer: Layer) -> Vec<Want> {
        let Shared { cache, memory, trust, .. } = &*self.shared;
        // Checked after the tickets were taken: a failed delete ends trust first, then voids them.
        let now = Instant::now();
        if !trust.holds_in_redis(now) {
            self.start_load(wants, None).await;
            return Vec::new();
        }

        let lease = Uuid::now_v7();
        let reads = Shard::split(wants, |want| Shard::of(&want.id)).map(async |(shard, wants)| {
            let found = cache
                .read(shard, &Vec::from_iter(wants.iter().map(|want| &want.id)), Some(lease))
                .await;
            (wants, found)
        });
        let (mut leased, mut waiting, mut bypassing) = (Vec::new(), Vec::new(), Vec::new());
        for (wants, found) in join_all(reads).await {
            let Ok(found) = found else {
                bypassing.extend(wants);
                continue;
            };
            for (mut want, Lookup { hit, leased: ours, awaited }) in wants.into_iter().zip(found) {
                if let Some((document, ttl)) = &hit {
                    memory.offer(&want.id, document, Some((want.ticket, now + *ttl)));
                    let jobs = std::mem::take(&mut want.jobs);
                    Want { id: want.id.clone(), jobs, awaited: Vec::new(), ..want }
                        .answer(document.as_ref(), hit_layer);
                }
                if ours {
                    leased.push(want);
                } else if let Some(lease) = awaited {
                    want.awaited.push(lease);
                    want.awaited.dedup();
                    waiting.push(want);
                }
            }
        }
        self.start_load(leased, Some(lease)).await;
        self.start_load(bypassing, None).await;
        waiting
    }

    async fn wait(self, mut wants: Vec<Want>) {
        let started = Instant::now();
        for pause in pauses(LOOK_AGAIN, LEASE / 20) {
            tokio::time::sleep(pause).await;
            wants = self.look(wants, Layer::Collapsed).await;
            // A slow load is waited out, and so is one that takes over from it. Where loads keep
            // being cancelled, nothing may ever be filled.
            let patience =
                |want: &Want| if want.awaited.len() > 2 { LEASE * 3 / 2 } else { QUEUE_WAIT };
            let tired = wants.extract_if(.., |want| started.elapsed() >= patience(want)).collect();
            self.start_load(tired, None).await;
            if wants.is_empty() {
                break;
            }
        }
    }

    async fn start_load(&self, wants: Vec<Want>, lease: Option<Uuid>) {
        if wants.is_empty() {
            return;
        }
        let (cache, loaded) = (&self.shared.cache, CancellationToken::new());
        if let Some(lease) = lease {
            let ids = wants.iter().map(|want| want.id.clone()).collect();
            let keep = cache.clone().keep_lease(ids, lease);
            cache.stores.tasks.spawn(loaded.clone().run_until_cancelled_owned(keep).map(drop));
        }
        let (loader, turn) = (self.clone(), self.loads.clone().acquire_owned().await);
        cache.stores.tasks.spawn(async move {
            loader.load(wants, lease).await;
            loaded.cancel();
            drop(turn);
        });
    }

    async fn load(&self, wants: Vec<Want>, lease: Option<Uuid>) {
        let cache = &self.shared.cache;
        let select = Product::select(wants.iter().map(|want| &want.id));
        let rows = cache.stores.mysql.session().run([select]).await;
        let products = rows.and_then(|[rows]| Product::by_key(&rows)).map_err(Unavailable::from);

        let shards = Shard::split(wants, |want| Shard::of(&want.id)).map(async |(shard, wants)| {
            let load = |want: &Want| Some(cache.loaded(products.as_ref().ok()?.get(&want.id)));
            let loads: Vec<_> = wants.iter().map(load).collect();
            let now = Instant::now();
            let mut stored_for = match lease {
                Some(lease) => self.fill(shard, &wants, &loads, lease).await,
                None => Vec::new(),
            }
            .into_iter();
            match products {
                Ok(_) => {
                    let layer = if lease.is_some() { Layer::Mysql } else { Layer::Bypass };
                    for (want, loaded) in wants.into_iter().zip(loads.into_iter().flatten()) {
                        let copy = stored_for.next().flatten().map(|ttl| (want.ticket, now + ttl));
                        self.shared.memory.offer(&want.id, &loaded.document, copy);
                        want.answer(loaded.document.as_ref(), layer);
                    }
                }
                Err(why) => self.without_mysql(shard, wants, why).await,
            }
        });
        join_all(shards).await;
    }

    /// Says for how long each load may be copied.
    async fn fill(
        &self,
        shard: Shard,
        wants: &[Want],
        loads: &[Option<Loaded>],
        lease: Uuid,
    ) -> Vec<Option<Duration>> {
        let fills: Vec<_> =
            wants.iter().zip(loads).map(|(want, loaded)| (&want.id, loaded.as_ref())).collect();
        let stored = self.shared.cache.fill(shard, &fills, lease).await;
        if stored.is_err() {
            // A Redis that is too full for the products still lets their leases go.
            let nothing: Vec<_> = wants.iter().map(|want| (&want.id, None)).collect();
            let _ = self.shared.cache.fill(shard, &nothing, lease).await;
        }
        stored.unwrap_or_default()
    }

    /// While MySQL can't be reached, what is cached is served until its TTL, trusted or not.
    async fn without_mysql(&self, shard: Shard, wants: Vec<Want>, why: Unavailable) {
        let Shared { cache, memory, .. } = &*self.shared;
        let mut in_redis = Vec::new().into_iter();
        // One failed statement is not MySQL being down.
        let unreachable = why == Unavailable::Database && !cache.stores.mysql.answers().await;
        if unreachable {
            let ids: Vec<_> = wants.iter().map(|want| &want.id).collect();
            in_redis = cache.read(shard, &ids, None).await.unwrap_or_default().into_iter();
        }
        for want in wants {
            let in_memory = memory.get(&want.id, Instant::now()).filter(|_| unreachable);
            match (in_redis.next().and_then(|lookup| lookup.hit), in_memory) {
                (Some((document, _)), _) => want.answer(document.as_ref(), Layer::Redis),
                (None, Some(document)) => want.answer(document.as_ref(), Layer::Memory),
                (None, None) => batch::fail(want.jobs, why),
            }
        }
    }
}
