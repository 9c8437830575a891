//! How a tally is read from and written to MySQL's tables.

use foldhash::HashSet;
use sqlx::FromRow;
use sqlx::mysql::MySqlRow;
use uuid::Uuid;

use super::model::{CountKey, Kind, Pair, Vote};
use super::tally::{Applied, Tally};
use crate::store::mysql::{self, Session};
use crate::store::sql::{Json, List, NOW, Name, Pairs, Part, ROW_TIME, Sql, sql};
use crate::value::Id;

/// Writers that have been quiet for longer have no entries left in Redis.
const RECENT_WRITER_MS: i64 = 60_000;

impl Part for Kind {
    fn write(self, sql: &mut Sql) {
        Name(self.into()).write(sql);
    }
}

/// The rows to read.
#[derive(Default)]
pub struct Wanted {
    pub totals: HashSet<CountKey>,
    pub votes: HashSet<Pair>,
    pub receipts: HashSet<Uuid>,
    /// Besides the recent ones.
    pub writers: HashSet<Id>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Flushes {
    Ignore,
    /// Also read which entries the totals include. For use in a snapshot.
    Read,
    /// The same, and keep other flushes out until the transaction ends.
    Lock,
}

pub async fn read(
    session: &mut Session,
    wanted: Wanted,
    flushes: Flushes,
) -> Result<Tally, mysql::Error> {
    let version = sql!["SELECT version, ", ROW_TIME, " FROM counter_flushes WHERE id = 1"];
    let writers = sql!["SELECT id, applied FROM counter_writers WHERE "];
    let recent = sql![writers.clone(), "updated_at_ms > ", NOW, " - ", RECENT_WRITER_MS];
    let (version, recent) = match flushes {
        Flushes::Ignore => (sql![], sql![]),
        Flushes::Read => (version, recent),
        Flushes::Lock => (version.then(" FOR UPDATE"), recent),
    };
    let counts = Pairs("kind", "name", wanted.totals.iter().map(|key| (key.kind, &key.name)));
    let pairs = Pairs("item", "user", wanted.votes.iter().map(|(item, user)| (item, user)));
    let [version, recent, named, totals, votes, receipts] = session
        .run([
            version,
            recent,
            sql![writers, "id IN (", List(&wanted.writers), ")"],
            sql![SELECT_TOTALS, " WHERE ", counts],
            sql![
                "SELECT item, user, liked, stamp_us FROM likes FORCE INDEX (PRIMARY) WHERE ",
                pairs
            ],
            sql![
                "SELECT id, delta FROM counter_receipts WHERE id IN (",
                List(wanted.receipts),
                ")"
            ],
        ])
        .await?;

    let stored = mysql::decode(&totals)?.into_iter().map(|Total(key, count)| (key, count));
    let mut tally = Tally::default();
    tally.totals.extend(wanted.totals.into_iter().map(|key| (key, 0)).chain(stored));
    tally.votes.extend(wanted.votes.into_iter().map(|pair| (pair, Vote::default())));
    for (item, user, liked, stamp_us) in mysql::decode(&votes)? {
        tally.votes.insert((item, user), Vote { liked, stamp_us });
    }
    tally.receipts.extend(mysql::decode::<(Uuid, i64)>(&receipts)?);
    for rows in [recent, named] {
        let writers = mysql::decode::<(Id, Json<Applied>)>(&rows)?;
        tally.writers.extend(writers.into_iter().map(|(id, Json(applied))| (id, applied)));
    }
    if flushes != Flushes::Ignore {
        (tally.version, tally.now) = mysql::decode_one(&version)?;
    }
    Ok(tally)
}

pub const SELECT_TOTALS: &str = "SELECT kind, name, count FROM counts FORCE INDEX (PRIMARY)";

/// A row of `SELECT_TOTALS`.
#[derive(Clone)]
pub struct Total(pub CountKey, pub i64);

impl FromRow<'_, MySqlRow> for Total {
    fn from_row(row: &MySqlRow) -> sqlx::Result<Self> {
        let (kind, name, count): (&str, _, _) = FromRow::from_row(row)?;
        Ok(Self(CountKey { kind: kind.parse().map_err(sqlx::Error::decode)?, name }, count))
    }
}

/// The statements that store a tally's changes, under the lock that `Flushes::Lock` took.
pub fn writes(tally: &Tally) -> [Sql; 5] {
    let changed = &tally.changed;
    let totals = changed.totals.iter().map(|key| (key.kind, &key.name, tally.totals[key]));
    let votes = changed.votes.iter().map(|pair| {
        let Vote { liked, stamp_us } = tally.votes[pair];
        (&pair.0, &pair.1, i64::from(liked), stamp_us)
    });
    let receipts = changed.receipts.iter().map(|id| (*id, tally.receipts[id], tally.now));
    let writers = changed.writers.iter().map(|id| (id, Json(&tally.writers[id]), tally.now));
    [
        sql!["UPDATE counter_flushes SET version = ", tally.version, " WHERE id = 1"],
        sql![
            "INSERT INTO counts (kind, name, count) VALUES ",
            List(totals),
            " ON DUPLICATE KEY UPDATE count = VALUES(count)",
        ],
        sql![
            "INSERT INTO likes (item, user, liked, stamp_us) VALUES ",
            List(votes),
            " ON DUPLICATE KEY UPDATE liked = VALUES(liked), stamp_us = VALUES(stamp_us)",
        ],
        sql!["INSERT INTO counter_receipts (id, delta, created_at_ms) VALUES ", List(receipts)],
        sql![
            "INSERT INTO counter_writers (id, applied, updated_at_ms) VALUES ",
            List(writers),
            " ON DUPLICATE KEY UPDATE applied = VALUES(applied), updated_at_ms = VALUES(updated_at_ms)",
        ],
    ]
}
