//! The feed of events, which is `ledger_commits` in the order of its serials.
//!
//! Transactions don't commit in that order, so a cursor could pass one that commits late. The feed
//! therefore ends at the first serial that is missing, until that has been committed or barred.

use std::fmt;
use std::str::FromStr;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Stock;
use super::books::Books;
use super::history::{self, Entry, HistoryRow};
use super::model::{LevelKey, MovementKind, Status, Stepped};
use crate::store::Unavailable;
use crate::store::mysql::{self, Cause, Session};
use crate::store::sql::{Json, List, NOW, Sql, sql};
use crate::value::{Id, Time};

/// Serials that are looked at in one statement.
const SCANNED_AT_ONCE: i64 = 5_000;

/// What a transaction did: where its movements are in the history, then its steps.
#[derive(Serialize, Deserialize)]
pub struct Changes(pub Vec<Moved>, Vec<LikeSteps>);

/// Steps in a row that differ only in their reservations and users, as a batch's mostly do.
#[derive(Serialize, Deserialize)]
struct LikeSteps(MovementKind, Status, Option<i64>, Vec<Whose>);

#[derive(Serialize, Deserialize)]
struct Whose(Id, #[serde(default, skip_serializing_if = "Option::is_none")] Option<Id>);

impl Changes {
    pub fn steps(&self) -> impl Iterator<Item = Stepped> {
        self.1.iter().flat_map(|&LikeSteps(kind, status, expires_at_ms, ref all)| {
            let expires_at = expires_at_ms.map(Time);
            all.iter().map(move |Whose(id, user)| Stepped {
                id: id.clone(),
                user: user.clone(),
                kind,
                status,
                expires_at,
            })
        })
    }
}

/// A SKU, a location, the number of the last movement, and how many there were.
#[derive(Serialize, Deserialize)]
pub struct Moved(Id, Id, i64, usize);

impl Moved {
    pub fn row(&self) -> (LevelKey, i64) {
        (LevelKey { sku: self.0.clone(), location: self.1.clone() }, self.2)
    }
}

pub fn insert_commit(books: &Books, commit_id: Uuid) -> Sql {
    let moved = books.changes.movements.iter().map(|(key, movements)| {
        Moved(key.sku.clone(), key.location.clone(), books.levels[key].last_seq, movements.len())
    });
    let steps = &books.changes.steps;
    let likeness = |step: &Stepped| (step.kind, step.status, step.expires_at.map(|time| time.0));
    let runs = steps.chunk_by(|a, b| likeness(a) == likeness(b)).map(|run| {
        let (kind, status, expires_at_ms) = likeness(&run[0]);
        LikeSteps(
            kind,
            status,
            expires_at_ms,
            run.iter().map(|step| Whose(step.id.clone(), step.user.clone())).collect(),
        )
    });
    let changes = Changes(moved.collect(), runs.collect());
    let events = changes.0.iter().map(|moved| moved.3).sum::<usize>() + steps.len();
    let row = (commit_id, books.now, events as i64, Json(changes));
    sql!["INSERT INTO ledger_commits (id, at_ms, events, changes) VALUES ", row]
}

/// Bars a commit unless it has happened, and then asks whether it has.
pub fn settle_commit(commit_id: Uuid) -> [Sql; 2] {
    [
        sql!["INSERT IGNORE INTO ledger_commits (id, at_ms, events) VALUES ", (commit_id, NOW, 0)],
        sql!["SELECT changes IS NOT NULL FROM ledger_commits WHERE id = ", commit_id],
    ]
}

/// The next event to read: a commit's serial, and how many of its events have been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cursor {
    Oldest,
    Now,
    At(i64, u32),
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let at = || {
            let (serial, read) = text.split_once('-')?;
            Some(Self::At(serial.parse().ok()?, read.parse().ok()?))
        };
        match text {
            "" => Ok(Self::Oldest),
            "now" => Ok(Self::Now),
            _ => at().ok_or("must be a cursor from this feed, or `now`"),
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Oldest => Ok(()),
            Self::Now => f.write_str("now"),
            Self::At(serial, read) => write!(f, "{serial}-{read}"),
        }
    }
}

pub struct Event {
    /// Of the event after it.
    pub cursor: Cursor,
    pub at: Time,
    pub happening: Happening,
}

pub enum Happening {
    Movement(Entry),
    Step(Stepped),
}

/// The stored mark up to which no serial is missing, and the serial at which the feed ends now.
async fn find_end(session: &mut Session) -> Result<(i64, i64), mysql::Error> {
    let mut end = 0;
    loop {
        // In one statement with the mark, so that a commit that is pruned doesn't seem missing.
        let mark = "(SELECT serial FROM feed_marks WHERE mark = 'whole')";
        let after = sql![" WHERE serial > GREATEST(", mark, ", ", end, ") ORDER BY serial LIMIT "];
        let next = sql!["(SELECT serial FROM ledger_commits", after, SCANNED_AT_ONCE, ")"];
        let next = sql![mark, " UNION ALL ", next, " ORDER BY serial"];
        let [rows] = session.run([next]).await?;
        let serials: Vec<i64> = mysql::decode(&rows)?.into_iter().map(|(serial,)| serial).collect();
        let (&mark, found) = serials.split_first().ok_or(sqlx::Error::RowNotFound)?;
        end = end.max(mark);
        let Some(&highest) = found.last() else { return Ok((mark, end)) };
        let reach = highest.min(end + SCANNED_AT_ONCE);
        let missing: Vec<_> =
            (end + 1..=reach).filter(|serial| found.binary_search(serial).is_err()).collect();

        // The insert waits for a transaction that is committing, and bars one that is on its way.
        let bars = missing.iter().map(|&serial| (serial, Uuid::now_v7(), NOW, 0));
        let bar = "INSERT IGNORE INTO ledger_commits (serial, id, at_ms, events) VALUES ";
        match session.run([sql![bar, List(bars)]]).await {
            Ok(_) if reach == highest && (found.len() as i64) < SCANNED_AT_ONCE => {
                return Ok((mark, reach));
            }
            Ok(_) => end = reach,
            // Until that commit is over the feed is late, and still whole.
            Err(error) if matches!(error.cause(), Cause::Locked | Cause::Deadlock) => {
                return Ok((mark, missing.first().map_or(reach, |first| first - 1)));
            }
            Err(error) => return Err(error),
        }
    }
}

/// Stores where the feed ends, so that readers needn't look far, if it has moved `at_least` so much.
pub async fn mark_end(session: &mut Session, at_least: i64) -> Result<(), mysql::Error> {
    let (mark, end) = find_end(session).await?;
    if end - mark >= at_least {
        let raise = sql!["UPDATE feed_marks SET serial = GREATEST(serial, ", end, ")"];
        session.run([sql![raise, " WHERE mark = 'whole'"]]).await?;
    }
    Ok(())
}

impl Stock {
    /// Up to `limit` events and the cursor after them, or `None` if the feed doesn't have that place.
    pub async fn events(
        &self,
        cursor: Cursor,
        limit: i64,
    ) -> Result<Option<(Vec<Event>, Cursor)>, Unavailable> {
        let (mut session, _turn) = self.stores.mysql.aside().await?;
        let (_, end) = find_end(&mut session).await?;
        session.begin_snapshot();
        let page = read(&mut session, cursor, end, limit as usize).await?;
        session.rollback().await;
        Ok(page)
    }
}

async fn read(
    session: &mut Session,
    cursor: Cursor,
    last: i64,
    limit: usize,
) -> Result<Option<(Vec<Event>, Cursor)>, mysql::Error> {
    let [marks] = session.run([sql!["SELECT MAX(serial), MIN(serial) FROM feed_marks"]]).await?;
    let (whole, pruned): (i64, i64) = mysql::decode_one(&marks)?;
    let last = last.max(whole);
    let (start, skipped) = match cursor {
        Cursor::Oldest => (pruned + 1, 0),
        Cursor::Now => (last + 1, 0),
        // One from beyond the end was given out before the database was restored.
        Cursor::At(serial, _) if serial <= pruned || serial > last + 1 => {
            return Ok(None);
        }
        Cursor::At(serial, read) => (serial, read as usize),
    };
    let skipped_of = |serial| if serial == start { skipped } else { 0 };

    // Sizes first, since one commit may have thousands of events.
    let from =
        sql![" FROM ledger_commits WHERE events > 0 AND serial >= ", start, " AND serial <= "];
    let [sizes] = session
        .run([sql![
            "SELECT serial, events",
            from.clone(),
            last,
            " ORDER BY serial LIMIT ",
            limit as i64 + 1
        ]])
        .await?;
    let (mut found, mut end) = (0, 0);
    for (serial, events) in mysql::decode::<(i64, i64)>(&sizes)? {
        if found < limit {
            (found, end) = (found + (events as usize).saturating_sub(skipped_of(serial)), serial);
        }
    }
    let [commits] = session
        .run([sql!["SELECT serial, at_ms, events, changes", from, end, " ORDER BY serial"]])
        .await?;
    let commits: Vec<(i64, Time, i64, Json<Changes>)> = mysql::decode(&commits)?;

    // Each event as where to find it: a step, or a movement's row and its place there.
    let places = commits.iter().flat_map(|(serial, at, count, Json(changes))| {
        let movements =
            changes.0.iter().flat_map(|moved| (0..moved.3).map(move |n| Ok((moved, n))));
        let cursor = move |read| {
            if i64::from(read) == *count {
                Cursor::At(serial + 1, 0)
            } else {
                Cursor::At(*serial, read)
            }
        };
        let all = movements.chain(changes.steps().map(Err)).zip(1..);
        all.map(move |(place, read)| (cursor(read), *at, place)).skip(skipped_of(*serial))
    });
    let places: Vec<_> = places.take(limit).collect();

    let mut rows: Vec<_> =
        places.iter().filter_map(|(.., place)| Some(place.as_ref().ok()?.0.row())).collect();
    rows.dedup();
    let wanted = history::rows_where(" = ", rows.iter().map(|(level, seq)| (level, *seq)));
    let [rows] = session.run([sql![HistoryRow::select_all(), wanted]]).await?;
    let entries = mysql::decode::<HistoryRow>(&rows)?.into_iter().flat_map(HistoryRow::entries);
    let mut entries: HashMap<_, _> =
        entries.map(|entry| ((entry.level.clone(), entry.seq), entry)).collect();

    let mut events = Vec::new();
    for (cursor, at, place) in places {
        let happening = match place {
            Ok((moved, n)) => {
                let (level, last_seq) = moved.row();
                let entry = entries.remove(&(level, last_seq - (moved.3 - 1 - n) as i64));
                Happening::Movement(entry.ok_or(sqlx::Error::RowNotFound)?)
            }
            Err(step) => Happening::Step(step),
        };
        events.push(Event { cursor, at, happening });
    }
    let next = events.get(limit - 1).map_or(Cursor::At(last + 1, 0), |last| last.cursor);
    Ok(Some((events, next)))
}
