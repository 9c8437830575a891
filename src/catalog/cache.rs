//! The shared copy in Redis: reads that take leases, and the guarded fill.

use std::time::Duration;

use futures_util::future::join_all;
use redis::RedisResult;
use uuid::Uuid;

use super::model::{Document, Product};
use crate::store::Stores;
use crate::store::keys::Shard;
use crate::store::redis::{Script, script};
use crate::value::Id;

static READ: Script = script!("catalog/read.lua");
static RENEW: Script = script!("catalog/renew.lua");
static FILL: Script = script!("catalog/fill.lua");

/// How long others wait for a loader that has died.
pub const LEASE: Duration = Duration::from_secs(1);
const ABSENT_TTL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Cache {
    pub stores: Stores,
    pub ttl: Duration,
}

pub struct Lookup {
    /// The entry, and for how long it may be copied. An inner `None` is a cached absence.
    pub hit: Option<(Option<Document>, Duration)>,
    /// Whether it is the caller's to load.
    pub leased: bool,
    /// The lease of someone else who is loading it.
    pub awaited: Option<Vec<u8>>,
}

/// What a load found.
#[derive(Clone)]
pub struct Loaded {
    pub document: Option<Document>,
    version: i64,
    ttl: Duration,
}

impl Cache {
    pub fn key(&self, id: &Id) -> String {
        self.stores.keys.key(Shard::of(id), "product", &[id.as_str()])
    }

    pub fn generation_key(&self, shard: Shard) -> String {
        self.stores.keys.key(shard, "generation", &[])
    }

    /// An entry this close to its end is loaded again by one reader, while the others still hit.
    fn refresh_ahead(&self) -> Duration {
        LEASE.min(self.ttl / 10)
    }

    pub fn loaded(&self, product: Option<&Product>) -> Loaded {
        let ttl = if product.is_some() { self.ttl } else { self.ttl.min(ABSENT_TTL) };
        Loaded {
            document: product.map(Document::from),
            version: product.map_or(0, |product| product.version),
            // So that products loaded together don't all expire together.
            ttl: ttl.mul_f64(rand::random_range(0.9..=1.0)),
        }
    }

    /// Without a `lease` token it only looks.
    pub async fn read(
        &self,
        shard: Shard,
        ids: &[&Id],
        lease: Option<Uuid>,
    ) -> RedisResult<Vec<Lookup>> {
        let link = self.stores.redis.link(shard)?;
        if lease.is_some() && !link.is_unrivalled() {
            return Err(
                (redis::ErrorKind::Io, "deletes may still be going to an old primary").into()
            );
        }
        let mut call = READ.key(self.generation_key(shard));
        call.key(Vec::from_iter(ids.iter().map(|id| self.key(id))));
        call.arg((
            &**link.node(),
            token(lease),
            LEASE.as_millis(),
            self.refresh_ahead().as_millis(),
        ));
        let found: Vec<(String, Vec<u8>, i64)> = self.stores.redis.run_on(link, &call).await?;

        let lookup = |(state, body, ttl_ms): (String, Vec<u8>, i64)| Lookup {
            leased: matches!(&*state, "lease" | "refresh"),
            hit: matches!(&*state, "hit" | "refresh").then(|| {
                let ttl = Duration::from_millis(ttl_ms.unsigned_abs())
                    .saturating_sub(self.refresh_ahead());
                ((!body.is_empty()).then(|| Document::new(&body)), ttl)
            }),
            awaited: (state == "wait").then_some(body),
        };
        Ok(found.into_iter().map(lookup).collect())
    }

    /// Keeps a lease alive until this is dropped. One that has ended stays so.
    pub async fn keep_lease(self, ids: Vec<Id>, lease: Uuid) {
        loop {
            tokio::time::sleep(LEASE / 4).await;
            let calls = Shard::split(&ids, |id| Shard::of(id)).map(async |(_, ids)| {
                let mut call = RENEW.arg((token(Some(lease)), LEASE.as_millis()));
                call.key(Vec::from_iter(ids.into_iter().map(|id| self.key(id))));
                self.stores.redis.run::<()>(&call).await
            });
            join_all(calls).await;
        }
    }

    /// Stores loads under their lease, and says for how long each may be copied. `None` going in
    /// gives the lease up; `None` coming out is a fill that was refused.
    pub async fn fill(
        &self,
        shard: Shard,
        loads: &[(&Id, Option<&Loaded>)],
        lease: Uuid,
    ) -> RedisResult<Vec<Option<Duration>>> {
        let mut call = FILL.key(self.generation_key(shard));
        call.arg(token(Some(lease)));
        for (id, loaded) in loads {
            let body = loaded
                .and_then(|loaded| loaded.document.as_ref())
                .map_or(&[][..], |document| &document.json);
            let (version, ttl_ms) =
                loaded.map_or((0, 0), |loaded| (loaded.version, loaded.ttl.as_millis()));
            call.key(self.key(id)).arg((body, version, ttl_ms));
        }
        let results: Vec<String> = self.stores.redis.run(&call).await?;

        let copy_for =
            |(result, (_, loaded)): (String, &(&Id, Option<&Loaded>))| match (&*result, loaded) {
                ("stored", Some(loaded)) => Some(loaded.ttl.saturating_sub(self.refresh_ahead())),
                ("given_up", _) => None,
                _ => {
                    metrics::counter!("stockade_product_fills_refused_total", "reason" => result)
                        .increment(1);
                    None
                }
            };
        Ok(results.into_iter().zip(loads).map(copy_for).collect())
    }
}

fn token(lease: Option<Uuid>) -> String {
    lease.map(|lease| lease.simple().to_string()).unwrap_or_default()
}
