//! Holds levels against their history and their open reservations, all as of one moment.

use foldhash::HashMap;

use super::history::HistoryRow;
use super::model::{Figures, Level, LevelKey, MovementKind, Reservation};
use super::reconcile::{next_after, page, reconcile};
use super::{Stock, tables};
use crate::findings::{Findings, Scope};
use crate::store::batch::Record;
use crate::store::mysql::{self, Session};
use crate::store::sql::sql;

impl Stock {
    pub async fn audit(&self, scope: Scope, findings: &Findings) -> Result<(), mysql::Error> {
        let mut snapshot = self.stores.mysql.session().patient();
        let mut current = self.stores.mysql.session();
        snapshot.begin_snapshot();
        findings.expect(match scope.sample {
            Some(size) => size,
            None => snapshot.count("stock_levels").await?,
        });
        let reserved = reserved_units(&mut snapshot).await?;
        let mut after = None;
        loop {
            let levels = match scope.sample {
                Some(size) => sample(&mut snapshot, size).await?,
                None => page(&mut snapshot, after.as_ref()).await?,
            };
            check_history(&mut snapshot, &levels, findings).await?;
            for level in &levels {
                check_reservations(
                    level,
                    reserved.get(&level.key).copied().unwrap_or_default(),
                    findings,
                );
            }
            findings.checked(levels.len());
            if scope.repair {
                let [rows] = current.run([Level::select(levels.iter().map(Level::key))]).await?;
                reconcile(self, &mysql::decode(&rows)?).await;
            }
            after = next_after(&levels).filter(|_| scope.sample.is_none());
            if after.is_none() {
                snapshot.rollback().await;
                return Ok(());
            }
        }
    }
}

async fn sample(snapshot: &mut Session, size: i64) -> Result<Vec<Level>, mysql::Error> {
    let [rows] = snapshot.run([sql![Level::select_all(), " ORDER BY RAND() LIMIT ", size]]).await?;
    mysql::decode(&rows)
}

async fn reserved_units(
    snapshot: &mut Session,
) -> Result<HashMap<LevelKey, Figures>, mysql::Error> {
    let mut reserved = HashMap::<LevelKey, Figures>::default();
    let add = |open: Reservation| {
        for line in open.lines.iter() {
            let sum = reserved.entry(line.level.clone()).or_default();
            *sum = sum.plus(line.footprint(open.status));
        }
    };
    snapshot
        .scan(sql![Reservation::select_all(), " WHERE status IN ('held', 'confirmed')"], add)
        .await?;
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

async fn check_history(
    snapshot: &mut Session,
    levels: &[Level],
    findings: &Findings,
) -> Result<(), mysql::Error> {
    let mut sums = HashMap::<LevelKey, (Figures, i64)>::default();
    let add = |row: HistoryRow| {
        let (sum, count) = sums.entry(row.level).or_default();
        *sum = row.movements.iter().fold(*sum, |sum, movement| sum.plus(movement.change));
        let is_opening =
            row.movements.iter().any(|movement| movement.kind == MovementKind::Opening);
        *count += if is_opening { row.last_seq } else { row.movements.len() as i64 };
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
        }
    }
    Ok(())
}
