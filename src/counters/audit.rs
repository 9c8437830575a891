//! Holds stored like counts against their rows, and live counts against stored ones.

use std::time::Duration;

use foldhash::HashMap;

use super::Counters;
use super::live::Live;
use super::model::{CountKey, Kind};
use super::tables::{self, Flushes, SELECT_TOTALS, Total, Wanted};
use crate::findings::{Findings, Scope};
use crate::store::keys::Shard;
use crate::store::mysql::{self, Session};
use crate::store::sql::{List, sql};
use crate::value::Id;

const PAGE_COUNTS: i64 = 1_000;
/// Tries at comparing a shard between two flushes.
const LOOKS: usize = 5;

impl Counters {
    pub async fn audit(&self, scope: Scope, findings: &Findings) -> Result<(), mysql::Error> {
        let mut session = self.stores.mysql.session().patient();
        if let Some(size) = scope.sample {
            findings.expect(size);
            let after = |last: Option<&Total>| match last {
                Some(Total(CountKey { kind, name }, _)) => {
                    sql![
                        SELECT_TOTALS,
                        " WHERE kind = ",
                        *kind,
                        " AND name > ",
                        name,
                        " ORDER BY name"
                    ]
                }
                None => sql![SELECT_TOTALS, " ORDER BY kind, name"],
            };
            let counts = self
                .sampler
                .next(&mut session, size, after)
                .await?
                .into_iter()
                .map(|total| total.0)
                .collect();
            return self.check(&mut session, counts, scope, findings).await;
        }

        findings.expect(session.count("counts").await?);
        let stored = |kind: Kind| sql![SELECT_TOTALS, " WHERE kind = ", kind];
        let liked_but_not_stored = sql![
            "SELECT 'likes', name, 0 FROM (SELECT DISTINCT item AS name FROM likes) AS items WHERE NOT EXISTS \
             (SELECT 1 FROM counts WHERE kind = 'likes' AND counts.name = items.name)",
        ];
        for all in [stored(Kind::Likes), stored(Kind::Counter), liked_but_not_stored] {
            let mut after = Id::trusted("");
            loop {
                let page =
                    sql![all.clone(), " AND name > ", &after, " ORDER BY name LIMIT ", PAGE_COUNTS];
                let [rows] = session.run([page]).await?;
                let counts: Vec<_> =
                    mysql::decode(&rows)?.into_iter().map(|Total(key, _)| key).collect();
                let Some(last) = counts.last() else { break };
                after = last.name.clone();
                self.check(&mut session, counts, scope, findings).await?;
            }
        }
        Ok(())
    }

    async fn check(
        &self,
        session: &mut Session,
        counts: Vec<CountKey>,
        scope: Scope,
        findings: &Findings,
    ) -> Result<(), mysql::Error> {
        let items =
            counts.iter().filter(|count| count.kind == Kind::Likes).map(|count| &count.name);
        session.begin_snapshot();
        let rows = liked_rows(session, items).await?;
        let stored = tables::read(session, totals_of(&counts), Flushes::Ignore).await?.totals;
        session.rollback().await;

        for count in counts.iter().filter(|count| count.kind == Kind::Likes) {
            let (stored, rows) = (stored[count], rows.get(&count.name).copied().unwrap_or(0));
            if stored != rows {
                if scope.repair {
                    self.recount(count).await?;
                }
                let detail = format!("the stored count is {stored}; {rows} users like it");
                findings.mismatch("like_rows", count, detail, scope.repair);
            }
        }
        for (shard, counts) in Shard::split(&counts, |count| count.shard()) {
            self.check_live(session, shard, &counts, scope, findings).await?;
        }
        findings.checked(counts.len());
        Ok(())
    }

    /// Counts the rows again with flushes kept out, since they may have moved since the audit's look.
    async fn recount(&self, count: &CountKey) -> Result<(), mysql::Error> {
        let mut session = self.stores.mysql.session().patient();
        session.begin();
        let mut tally = tables::read(&mut session, totals_of([count]), Flushes::Lock).await?;
        let rows = liked_rows(&mut session, [&count.name]).await?;
        tally.totals.insert(count.clone(), rows.get(&count.name).copied().unwrap_or(0));
        tally.changed.totals.insert(count.clone());
        tally.version += 1;
        session.commit(tables::writes(&tally)).await?;
        let _ = Live(self.stores.clone()).verify(count.shard(), &[count], &tally, &[], true).await;
        Ok(())
    }

    async fn check_live(
        &self,
        session: &mut Session,
        shard: Shard,
        counts: &[&CountKey],
        scope: Scope,
        findings: &Findings,
    ) -> Result<(), mysql::Error> {
        for _ in 0..LOOKS {
            session.begin_snapshot();
            let tally =
                tables::read(session, totals_of(counts.iter().copied()), Flushes::Read).await?;
            session.rollback().await;
            match Live(self.stores.clone()).verify(shard, counts, &tally, &[], scope.repair).await {
                Ok(Some(wrong)) => {
                    for count in wrong {
                        let detail = format!(
                            "Redis has {}; MySQL and the journal add up to {}",
                            count.found, count.expected
                        );
                        findings.mismatch("live_count", count.count, detail, scope.repair);
                    }
                    return Ok(());
                }
                Ok(None) => tokio::time::sleep(Duration::from_millis(10)).await,
                Err(_) => break,
            }
        }
        findings.unchecked(counts.len());
        Ok(())
    }
}

fn totals_of<'c>(counts: impl IntoIterator<Item = &'c CountKey>) -> Wanted {
    Wanted { totals: counts.into_iter().cloned().collect(), ..Wanted::default() }
}

async fn liked_rows(
    session: &mut Session,
    items: impl IntoIterator<Item = &Id>,
) -> Result<HashMap<Id, i64>, mysql::Error> {
    let counted = sql![
        "SELECT item, COUNT(*) FROM likes WHERE liked AND item IN (",
        List(items),
        ") GROUP BY item"
    ];
    let [rows] = session.run([counted]).await?;
    Ok(mysql::decode::<(Id, i64)>(&rows)?.into_iter().collect())
}
