//! How the books are read from and written to MySQL's tables.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use sqlx::FromRow;
use sqlx::mysql::MySqlRow;
use uuid::Uuid;

use super::books::Books;
use super::model::{
    Figures, Level, LevelKey, Line, Movement, MovementKind, Progress, Reservation, Status,
};
use super::{buyers, commits, sale};
use crate::store::record::Record;
use crate::store::sql::{Json, List, Name, Pairs, Part, ROW_TIME, Sql, sql};
use crate::value::{Id, Time, is_default};

const LEVEL_COLUMNS: &str =
    "sku, location, on_hand, held, confirmed, booked_on_hand, last_seq, on_hand_seq";
/// The index hint keeps a locking read off rows that it doesn't name, in a small table too.
pub const FROM_LEVELS: &str = " FROM stock_levels FORCE INDEX (PRIMARY)";
const RESERVATION_COLUMNS: &str = "id, status, details";

impl Level {
    pub(super) fn select_all() -> Sql {
        sql!["SELECT ", LEVEL_COLUMNS, ", ", sale::RULES_OF_LEVEL, FROM_LEVELS]
    }

    pub(super) fn in_order_after(after: Option<&LevelKey>) -> Sql {
        let after = after.map_or(sql![], |LevelKey { sku, location }| {
            sql![" WHERE sku > ", sku, " OR sku = ", sku, " AND location > ", location]
        });
        sql![Self::select_all(), after, " ORDER BY sku, location"]
    }
}

/// Levels, each with the time in a last column. A statement of its own would cost as much again.
pub fn select_levels_and_time<'k>(keys: impl IntoIterator<Item = &'k LevelKey>) -> Sql {
    let columns = sql![LEVEL_COLUMNS, ", ", sale::RULES_OF_LEVEL, ", ", ROW_TIME, " AS now"];
    sql!["SELECT ", columns, FROM_LEVELS, named_levels(keys)]
}

pub fn named_levels<'k>(keys: impl IntoIterator<Item = &'k LevelKey>) -> Sql {
    sql![" WHERE ", Pairs("location", "sku", keys.into_iter().map(|key| (&key.location, &key.sku)))]
}

impl Record for Level {
    type Key = LevelKey;

    fn key(&self) -> &LevelKey {
        &self.key
    }

    fn select<'k>(keys: impl IntoIterator<Item = &'k LevelKey>) -> Sql {
        sql![Self::select_all(), named_levels(keys)]
    }
}

impl FromRow<'_, MySqlRow> for Level {
    fn from_row(row: &MySqlRow) -> sqlx::Result<Self> {
        let (sku, location, on_hand, held, confirmed, booked_on_hand, last_seq, on_hand_seq, rules) =
            FromRow::from_row(row)?;
        let rules = Option::map_or_else(rules, Default::default, |Json(rules)| rules);
        let figures = Figures { on_hand, held, confirmed };
        let key = LevelKey { sku, location };
        Ok(Self { key, figures, booked_on_hand, last_seq, on_hand_seq, rules })
    }
}

impl Part for &Level {
    fn write(self, sql: &mut Sql) {
        let Level { ref key, figures, booked_on_hand, last_seq, on_hand_seq, .. } = *self;
        let Figures { on_hand, held, confirmed } = figures;
        (&key.sku, &key.location, on_hand, held, confirmed, booked_on_hand, last_seq, on_hand_seq)
            .write(sql);
    }
}

impl Reservation {
    pub(super) fn select_all() -> Sql {
        sql!["SELECT ", RESERVATION_COLUMNS, " FROM reservations FORCE INDEX (PRIMARY)"]
    }
}

impl Record for Reservation {
    type Key = Id;

    fn key(&self) -> &Id {
        &self.id
    }

    fn select<'k>(ids: impl IntoIterator<Item = &'k Id>) -> Sql {
        sql![Self::select_all(), " WHERE id IN (", List(ids), ")"]
    }
}

/// `reservations.details`: the lines, the fingerprint, the time of creation, and the rest.
#[derive(Serialize, Deserialize)]
struct Details(
    Vec<StoredLine>,
    Option<i64>,
    i64,
    #[serde(default, skip_serializing_if = "is_default")] Rest,
);

#[derive(Serialize, Deserialize)]
struct StoredLine(
    SmolStr,
    SmolStr,
    i64,
    #[serde(default, skip_serializing_if = "is_default")] Progress,
);

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Rest {
    #[serde(skip_serializing_if = "is_default")]
    user: Option<Id>,
    #[serde(rename = "until", skip_serializing_if = "is_default")]
    expires_at_ms: Option<i64>,
    #[serde(rename = "changed", skip_serializing_if = "is_default")]
    changed_at_ms: Option<i64>,
    #[serde(rename = "shopper", skip_serializing_if = "is_default")]
    by_shopper: bool,
    #[serde(skip_serializing_if = "is_default")]
    rest_cancelled: bool,
}

impl FromRow<'_, MySqlRow> for Reservation {
    fn from_row(row: &MySqlRow) -> sqlx::Result<Self> {
        let (id, status, Json(Details(lines, fingerprint, created_at_ms, rest))): (_, &str, _) =
            FromRow::from_row(row)?;
        let line = |StoredLine(sku, location, quantity, progress)| Line {
            level: LevelKey { sku: Id::trusted(&sku), location: Id::trusted(&location) },
            quantity,
            progress,
        };
        Ok(Self {
            id,
            status: status.parse().map_err(sqlx::Error::decode)?,
            lines: lines.into_iter().map(line).collect(),
            user: rest.user,
            fingerprint,
            created_at: Time(created_at_ms),
            expires_at: rest.expires_at_ms.map(Time),
            changed_at: Time(rest.changed_at_ms.unwrap_or(created_at_ms)),
            by_shopper: rest.by_shopper,
            rest_cancelled: rest.rest_cancelled,
        })
    }
}

impl Part for &Reservation {
    fn write(self, sql: &mut Sql) {
        let lines = self.lines.iter().map(|Line { level, quantity, progress }| {
            StoredLine(level.sku.text(), level.location.text(), *quantity, *progress)
        });
        let rest = Rest {
            user: self.user.clone(),
            expires_at_ms: self.expires_at.map(|time| time.0),
            changed_at_ms: (self.changed_at != self.created_at).then_some(self.changed_at.0),
            by_shopper: self.by_shopper,
            rest_cancelled: self.rest_cancelled,
        };
        let details = Details(lines.collect(), self.fingerprint, self.created_at.0, rest);
        (&self.id, Name(self.status.name()), Json(details)).write(sql);
    }
}

/// A movement as `stock_history.movements` holds it.
#[derive(Serialize, Deserialize)]
pub struct StoredMovement(MovementKind, i64, i64, i64, Option<SmolStr>);

impl From<&Movement> for StoredMovement {
    fn from(Movement { kind, change, note }: &Movement) -> Self {
        Self(*kind, change.on_hand, change.held, change.confirmed, note.clone())
    }
}

impl From<StoredMovement> for Movement {
    fn from(StoredMovement(kind, on_hand, held, confirmed, note): StoredMovement) -> Self {
        Self { kind, change: Figures { on_hand, held, confirmed }, note }
    }
}

pub fn select_receipts(ids: impl IntoIterator<Item = Uuid>) -> Sql {
    sql!["SELECT id, fingerprint, results FROM stock_receipts WHERE id IN (", List(ids), ")"]
}

/// The statements that store a batch's changes. New rows are plain inserts, so that a key that
/// someone else has taken meanwhile fails the transaction.
pub fn writes(books: &Books, commit_id: Uuid) -> [Sql; 11] {
    let changes = &books.changes;
    let level = |key| &books.levels[key];
    let reservation = |id| &books.reservations[id];

    let changed_levels = changes.movements.keys().filter(|key| !changes.new_levels.contains(key));
    let history = changes.movements.iter().map(|(key, movements)| {
        let Level { figures, last_seq, .. } = *level(key);
        let movements = Json(movements.iter().map(StoredMovement::from).collect::<Vec<_>>());
        (
            &key.sku,
            &key.location,
            last_seq,
            books.now,
            figures.on_hand,
            figures.held,
            figures.confirmed,
            movements,
        )
    });
    let mut deadlines = BTreeMap::<Time, Vec<&Id>>::new();
    for written in
        changes.new_reservations.iter().chain(&changes.changed_reservations).map(reservation)
    {
        if let (Status::Held, Some(due)) = (written.status, written.expires_at) {
            deadlines.entry(due).or_default().push(&written.id);
        }
    }
    let deadlines = deadlines.into_iter().map(|(due, ids)| (due, commit_id, Json(ids)));
    let receipts = changes.receipts.iter().map(|id| {
        let first = &books.receipts[id];
        (*id, first.fingerprint, Json(&first.results), books.now)
    });
    let by_user = changes.listings.iter().map(|(user, id)| (user, reservation(id).created_at, id));

    let [new_buyers, known_buyers] =
        buyers::write(changes.buyers.iter().map(|user| &books.buyers[user]), books.now);

    let insert_levels = sql!["INSERT INTO stock_levels (", LEVEL_COLUMNS, ") VALUES "];
    let insert_reservations = sql!["INSERT INTO reservations (", RESERVATION_COLUMNS, ") VALUES "];
    [
        sql![insert_reservations.clone(), List(changes.new_reservations.iter().map(reservation))],
        sql![
            insert_reservations,
            List(changes.changed_reservations.iter().map(reservation)),
            " ON DUPLICATE KEY UPDATE status = VALUES(status), details = VALUES(details)",
        ],
        sql!["INSERT INTO user_reservations (user, created_at_ms, id) VALUES ", List(by_user)],
        new_buyers,
        known_buyers,
        sql![insert_levels.clone(), List(changes.new_levels.iter().map(level))],
        sql![
            insert_levels,
            List(changed_levels.map(level)),
            " ON DUPLICATE KEY UPDATE on_hand = VALUES(on_hand), held = VALUES(held), \
             confirmed = VALUES(confirmed), booked_on_hand = VALUES(booked_on_hand), \
             last_seq = VALUES(last_seq), on_hand_seq = VALUES(on_hand_seq)",
        ],
        sql![
            "INSERT INTO stock_history (sku, location, last_seq, at_ms, on_hand, held, confirmed, \
             movements) VALUES ",
            List(history),
        ],
        sql![
            "INSERT INTO hold_deadlines (due_at_ms, commit_id, reservations) VALUES ",
            List(deadlines)
        ],
        sql![
            "INSERT INTO stock_receipts (id, fingerprint, results, created_at_ms) VALUES ",
            List(receipts)
        ],
        // Last, so that the feed never waits for more than a commit.
        commits::insert(books, commit_id),
    ]
}
