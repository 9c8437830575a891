//! `ledger_commits`: a row for each transaction, in the order of its serials.
//!
//! Transactions don't commit in that order, so a cursor could pass one that commits late. The feed
//! therefore ends at the first serial that is missing, until that has been committed or barred.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use uuid::Uuid;

use super::books::Books;
use super::model::{LevelKey, MovementKind, Status, Stepped};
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

/// A SKU, a location, the number of the last movement, and how many there were. A level that was
/// made in SQL may have names that the API would refuse.
#[derive(Serialize, Deserialize)]
pub struct Moved(SmolStr, SmolStr, i64, pub usize);

impl Moved {
    pub fn row(&self) -> (LevelKey, i64) {
        (LevelKey { sku: Id::trusted(&self.0), location: Id::trusted(&self.1) }, self.2)
    }
}

pub fn insert(books: &Books, commit_id: Uuid) -> Sql {
    let moved = books.changes.movements.iter().map(|(key, movements)| {
        Moved(key.sku.text(), key.location.text(), books.levels[key].last_seq, movements.len())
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
pub fn settle(commit_id: Uuid) -> [Sql; 2] {
    [
        sql!["INSERT IGNORE INTO ledger_commits (id, at_ms, events) VALUES ", (commit_id, NOW, 0)],
        sql!["SELECT changes IS NOT NULL FROM ledger_commits WHERE id = ", commit_id],
    ]
}

/// The stored mark up to which no serial is missing, and the serial at which the feed ends now.
pub async fn find_end(session: &mut Session) -> Result<(i64, i64), mysql::Error> {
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
        // MariaDB ends a transaction's locks a moment before it shows its rows.
        let look = sql![
            "SELECT 1 FROM ledger_commits WHERE serial IN (",
            List(missing.iter().copied()),
            ")"
        ];
        let shown = match session.run([sql![bar, List(bars)], look]).await {
            Ok([_, shown]) => shown.len(),
            Err(error) if matches!(error.cause(), Cause::Locked | Cause::Deadlock) => 0,
            Err(error) => return Err(error),
        };
        if shown < missing.len() {
            // Until that commit is over the feed is late, and still whole.
            return Ok((mark, missing[0] - 1));
        }
        if reach == highest && (found.len() as i64) < SCANNED_AT_ONCE {
            return Ok((mark, reach));
        }
        end = reach;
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
