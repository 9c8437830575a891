//! Holds levels against their history and their open reservations, all as of one moment.

use foldhash::HashMap;
use smol_str::SmolStr;

use super::history::HistoryRow;
use super::model::{Figures, Level, LevelKey, MovementKind, Reservation};
use super::reconcile::{next_after, page, reconcile};
use super::{Stock, tables};
use crate::findings::{Findings, Scope};
use crate::limits::BATCH_ROWS;
use crate::store::mysql::{self, Session};
use crate::store::record::Record;
use crate::store::sql::{Sql, sql};
use crate::value::Id;

type Reserved = HashMap<LevelKey, Figures>;

impl Stock {
    pub async fn audit(&self, scope: Scope, findings: &Findings) -> Result<(), mysql::Error> {
        let mut snapshot = self.stores.mysql.session().patient();
        snapshot.begin_snapshot();
        if let Some(size) = scope.sample {
            findings.expect(size);
            let after = |last: Option<&Level>| Level::in_order_after(last.map(Level::key));
            let levels = self.sampler.next(&mut snapshot, size, after).await?;
            // Reservations have no index by level, so a sample finds its own through the history.
            let open = match check_history(&mut snapshot, &levels, findings).await? {
                Some(ids) => ids.chunks(BATCH_ROWS).map(Reservation::select).collect(),
                None => vec![all_open()],
            };
            self.finish(&levels, &reserved(&mut snapshot, open).await?, scope, findings).await?;
        } else {
            findings.expect(snapshot.count("stock_levels").await?);
            let reserved = reserved(&mut snapshot, vec![all_open()]).await?;
            let mut after = None;
            loop {
                let levels = page(&mut snapshot, after.as_ref()).await?;
                check_history(&mut snapshot, &levels, findings).await?;
                self.finish(&levels, &reserved, scope, findings).await?;
                after = next_after(&levels);
                if after.is_none() {
                    break;
                }
            }
        }
        snapshot.rollback().await;
        Ok(())
    }

    async fn finish(
        &self,
        levels: &[Level],
        reserved: &Reserved,
        scope: Scope,
        findings: &Findings,
    ) -> Result<(), mysql::Error> {
        for level in levels {
            check_reservations(
                level,
                reserved.get(&level.key).copied().unwrap_or_default(),
                findings,
            );
        }
        findings.checked(levels.len());
        if scope.repair {
            let current = Level::select(levels.iter().map(Level::key));
            let [rows] = self.stores.mysql.session().run([current]).await?;
            reconcile(self, &mysql::decode(&rows)?).await;
        }
        Ok(())
    }
}

fn all_open() -> Sql {
    sql![Reservation::select_all(), " WHERE status IN ('held', 'confirmed')"]
}

async fn reserved(snapshot: &mut Session, selects: Vec<Sql>) -> Result<Reserved, mysql::Error> {
    let mut reserved = Reserved::default();
    let mut add = |open: Reservation| {
        for line in open.lines.iter() {
            let sum = reserved.entry(line.level.clone()).or_default();
            *sum = sum.plus(line.footprint(open.status));
        }
    };
    for select in selects {
        snapshot.scan(select, &mut add).await?;
    }
    Ok(reserved)
}

fn check_reservations(level: &Level, reserved: Figures, findings: &Findings) {
    let Figures { held, confirmed, .. } = level.figures;
    if (held, confirmed) != (reserved.held, reserved.confirmed) {
        let detail = format!(
            "the level has {held} held and {confirmed} confirmed; its reservations have {} and {}",
            reserved.held, reserved.confirmed
        );
        findings.mismatch("stock_reservations", &level.key, detail, false);
    }
}

/// Returns the reservations that the history leaves open, unless a part of it is folded or lost.
async fn check_history(
    snapshot: &mut Session,
    levels: &[Level],
    findings: &Findings,
) -> Result<Option<Vec<Id>>, mysql::Error> {
    let mut sums = HashMap::<LevelKey, (Figures, i64)>::default();
    let (mut open_units, mut is_whole) = (HashMap::<SmolStr, i64>::default(), true);
    let add = |row: HistoryRow| {
        let (sum, count) = sums.entry(row.level).or_default();
        for movement in row.movements {
            let units = movement.change.held + movement.change.confirmed;
            *sum = sum.plus(movement.change);
            *count += if movement.kind == MovementKind::Opening { row.last_seq } else { 1 };
            match movement.note.filter(|_| units != 0) {
                Some(id) => match open_units.remove(&id).unwrap_or(0) + units {
                    0 => {}
                    left => drop(open_units.insert(id, left)),
                },
                None => is_whole &= units == 0,
            }
        }
    };
    let of_levels = tables::named_levels(levels.iter().map(Level::key));
    snapshot.scan(sql![HistoryRow::select_all(), of_levels], add).await?;

    for level in levels {
        let (sum, count) = sums.get(&level.key).copied().unwrap_or_default();
        if (sum, count) != (level.booked(), level.last_seq) {
            let detail = format!(
                "the level has {} after {} movements; its history has {sum} after {count}",
                level.booked(),
                level.last_seq
            );
            findings.mismatch("stock_history", &level.key, detail, false);
            is_whole = false;
        }
    }
    Ok(is_whole.then(|| open_units.keys().map(|id| Id::trusted(id)).collect()))
}
