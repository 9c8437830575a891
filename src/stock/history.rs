//! Reads a level's movements back out of `stock_history`.

use sqlx::FromRow;
use sqlx::mysql::MySqlRow;

use super::model::{Figures, LevelKey, Movement};
use super::tables::StoredMovement;
use crate::store::mysql::{self, Session};
use crate::store::sql::{AnyOf, Json, Sql, sql};
use crate::value::Time;

/// What one transaction did to one level.
pub(super) struct HistoryRow {
    pub level: LevelKey,
    pub last_seq: i64,
    pub at: Time,
    pub balance: Figures,
    pub movements: Vec<Movement>,
}

impl HistoryRow {
    pub fn select_all() -> Sql {
        sql![
            "SELECT sku, location, last_seq, at_ms, on_hand, held, confirmed, movements FROM stock_history"
        ]
    }

    /// Newest first.
    pub fn entries(self) -> impl Iterator<Item = Entry> {
        let (mut seq, mut balance) = (self.last_seq + 1, self.balance);
        self.movements.into_iter().rev().map(move |movement| {
            let after = balance;
            (seq, balance) = (seq - 1, balance.plus(movement.change.times(-1)));
            Entry { level: self.level.clone(), seq, at: self.at, movement, balance: after }
        })
    }
}

impl FromRow<'_, MySqlRow> for HistoryRow {
    fn from_row(row: &MySqlRow) -> sqlx::Result<Self> {
        let (sku, location, last_seq, at, on_hand, held, confirmed, movements) =
            FromRow::from_row(row)?;
        let Json(movements): Json<Vec<StoredMovement>> = movements;
        Ok(Self {
            level: LevelKey { sku, location },
            last_seq,
            at,
            balance: Figures { on_hand, held, confirmed },
            movements: movements.into_iter().map(Movement::from).collect(),
        })
    }
}

/// A condition for the rows of each level whose `last_seq` stands in this relation to a number.
pub(super) fn rows_where<'k>(
    relation: &'static str,
    rows: impl IntoIterator<Item = (&'k LevelKey, i64)>,
) -> Sql {
    let each = rows.into_iter().map(|(LevelKey { sku, location }, seq)| {
        sql!["sku = ", sku, " AND location = ", location, " AND last_seq", relation, seq]
    });
    sql![" WHERE ", AnyOf(each)]
}

/// A movement in its place in the history.
pub struct Entry {
    pub level: LevelKey,
    pub seq: i64,
    pub at: Time,
    pub movement: Movement,
    /// The level after the movement.
    pub balance: Figures,
}

/// The movements numbered `oldest..=newest`, newest first. Any page costs the same.
pub(super) async fn read(
    session: &mut Session,
    level: &LevelKey,
    oldest: i64,
    newest: i64,
) -> Result<Vec<Entry>, mysql::Error> {
    let of_level = sql![" WHERE sku = ", &level.sku, " AND location = ", &level.location];
    let [top, rest] = session
        .run([
            sql![
                HistoryRow::select_all(),
                of_level.clone(),
                " AND last_seq >= ",
                newest,
                " ORDER BY last_seq LIMIT 1"
            ],
            sql![
                HistoryRow::select_all(),
                of_level,
                " AND last_seq >= ",
                oldest,
                " AND last_seq < ",
                newest,
                " ORDER BY last_seq DESC"
            ],
        ])
        .await?;

    let rows = mysql::decode::<HistoryRow>(&top)?.into_iter().chain(mysql::decode(&rest)?);
    let entries = rows.flat_map(HistoryRow::entries);
    Ok(entries.filter(|entry| (oldest..=newest).contains(&entry.seq)).collect())
}
