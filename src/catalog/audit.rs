//! Holds cached products against MySQL.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use rand::seq::SliceRandom;

use super::Catalog;
use super::model::{Document, Product};
use crate::findings::{Findings, Scope};
use crate::store::keys::Shard;
use crate::store::mysql::{self, Session};
use crate::store::record::Record;
use crate::store::sql::sql;
use crate::value::Id;

/// A write's invalidation may take this long under faults, so until then a difference is no mismatch.
const SECOND_LOOK: Duration = Duration::from_secs(1);
/// Steps of `SCAN` that a sample may take to find its products among other keys.
const SAMPLE_STEPS: usize = 100;
const SUSPECTS: usize = 10_000;

/// A product, the layer that differs from MySQL, and the tag that it has there.
type Suspect = (Id, &'static str, Option<bytes::Bytes>);

impl Catalog {
    /// Checks what is cached. A sample starts with the products that were written lately.
    pub async fn audit(&self, scope: Scope, findings: &Findings) -> Result<(), mysql::Error> {
        let stores = &self.shared.cache.stores;
        let mut session = stores.mysql.session();
        let (mut left, mut steps, cursor) = match scope.sample {
            Some(size) => (size as usize, SAMPLE_STEPS, rand::random()),
            None => (usize::MAX, usize::MAX, 0),
        };
        findings.expect(match scope.sample {
            Some(size) => size,
            None => session.count("products").await?,
        });
        let recent = self.shared.recent.lock().iter().take(left.div_ceil(2)).cloned().collect();
        let (mut ids, mut suspects): (BTreeSet<Id>, BTreeSet<Suspect>) = (recent, BTreeSet::new());
        // From a random place, a scan has to wrap round once to have seen it all.
        let ends = if cursor == 0 { 1 } else { 2 };
        let mut primaries = stores.redis.primaries().unwrap_or_default();
        let (mut is_cut_short, mut checked) = (primaries.is_empty(), 0);
        // They take turns, and a sample may be full before the last has had one.
        primaries.shuffle(&mut rand::rng());
        let mut scans: VecDeque<_> = primaries.iter().map(|node| (node, cursor, ends)).collect();
        while left > 0
            && steps > 0
            && let Some((node, cursor, ends_left)) = scans.pop_front()
        {
            let Ok((next, keys)) =
                stores.redis.scan(node, cursor, &stores.keys.pattern("product")).await
            else {
                is_cut_short = true;
                break;
            };
            let room = left.saturating_sub(ids.len());
            ids.extend(keys.iter().filter_map(|key| stores.keys.id_in(key, "product")).take(room));
            suspects.extend(self.compare(&mut session, &ids, findings).await?);
            findings.checked(ids.len());
            checked += ids.len();
            (left, steps) = (left.saturating_sub(ids.len()), steps - 1);
            let ends_left = ends_left - usize::from(next == 0);
            scans.extend((ends_left > 0).then_some((node, next, ends_left)));
            ids.clear();
            if suspects.len() >= SUSPECTS {
                self.look_again(&mut session, std::mem::take(&mut suspects), scope, findings)
                    .await?;
            }
        }
        if is_cut_short {
            let most = i64::try_from(left.saturating_add(checked)).unwrap_or(i64::MAX);
            let count =
                sql!["SELECT COUNT(*) FROM (SELECT 1 FROM products LIMIT ", most, ") AS few"];
            let [rows] = session.run([count]).await?;
            let (products,): (i64,) = mysql::decode_one(&rows)?;
            let missed = (products as usize).saturating_sub(checked);
            findings.checked(missed);
            findings.unchecked(missed);
        }
        self.look_again(&mut session, suspects, scope, findings).await
    }

    async fn look_again(
        &self,
        session: &mut Session,
        suspects: BTreeSet<Suspect>,
        scope: Scope,
        findings: &Findings,
    ) -> Result<(), mysql::Error> {
        if suspects.is_empty() {
            return Ok(());
        }
        tokio::time::sleep(SECOND_LOOK).await;
        let ids = suspects.iter().map(|(id, ..)| id.clone()).collect();
        let again = self.compare(session, &ids, findings).await?;
        let stale: Vec<_> = suspects.intersection(&again).collect();
        let repaired =
            scope.repair && self.shared.invalidate(stale.iter().map(|(id, ..)| id)).await.is_ok();
        for (id, layer, _) in stale {
            let detail = format!("the copy in {layer} is not what MySQL has");
            findings.mismatch("cached_product", format_args!("product `{id}`"), detail, repaired);
        }
        Ok(())
    }

    async fn compare(
        &self,
        session: &mut Session,
        ids: &BTreeSet<Id>,
        findings: &Findings,
    ) -> Result<BTreeSet<Suspect>, mysql::Error> {
        let mut cached = Vec::new();
        for (shard, ids) in Shard::split(ids, |id| Shard::of(id)) {
            let Ok(found) = self.shared.cache.read(shard, &ids, None).await else {
                findings.unchecked(ids.len());
                continue;
            };
            cached.extend(
                ids.into_iter()
                    .zip(found)
                    .filter_map(|(id, found)| Some((id, "Redis", found.hit?.0))),
            );
        }
        let now = Instant::now();
        cached.extend(
            ids.iter().filter_map(|id| Some((id, "memory", self.shared.memory.get(id, now)?))),
        );

        let [rows] = session.run([Product::select(cached.iter().map(|(id, ..)| *id))]).await?;
        let stored = Product::by_key(&rows)?;
        let differing =
            cached.into_iter().filter(|(id, _, copy)| *copy != stored.get(id).map(Document::from));
        Ok(differing
            .map(|(id, layer, copy)| (id.clone(), layer, copy.map(|copy| copy.etag)))
            .collect())
    }
}
