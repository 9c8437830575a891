//! The feed of events: what each commit did, a page at a time.

use std::fmt;
use std::str::FromStr;

use foldhash::HashMap;
use itertools::Itertools;
use uuid::Uuid;

use super::Stock;
use super::commits::{Changes, find_end};
use super::history::{self, Entry, HistoryRow};
use super::model::Stepped;
use crate::store::Unavailable;
use crate::store::mysql::{self, Session};
use crate::store::sql::{Json, List, sql};
use crate::value::Time;

/// The next event to read: a commit's serial, and how many of its events have been read. Then the
/// seal of the last commit that was read from, since a MySQL that loses commits reuses their serials.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cursor {
    Oldest,
    Now,
    At(i64, u32, u32),
}

/// The random end of a commit's id.
fn seal(commit_id: Uuid) -> u32 {
    commit_id.as_u128() as u32
}

/// `None` for a commit that is pruned.
async fn seals<const N: usize>(
    session: &mut Session,
    serials: [i64; N],
) -> Result<[Option<u32>; N], mysql::Error> {
    let select =
        sql!["SELECT serial, id FROM ledger_commits WHERE serial IN (", List(serials), ")"];
    let [rows] = session.run([select]).await?;
    let ids: HashMap<i64, Uuid> = mysql::decode(&rows)?.into_iter().collect();
    Ok(serials.map(|serial| ids.get(&serial).copied().map(seal)))
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let at = || {
            let [serial, read, seal] = text.split('-').collect_array()?;
            Some(Self::At(serial.parse().ok()?, read.parse().ok()?, seal.parse().ok()?))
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
            Self::At(serial, read, seal) => write!(f, "{serial}-{read}-{seal}"),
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
        Cursor::At(serial, ..) if serial <= pruned || serial > last + 1 => return Ok(None),
        Cursor::At(serial, read, _) => (serial, read as usize),
    };
    let [behind, at_end] = seals(session, [start - i64::from(skipped == 0), last]).await?;
    if matches!((cursor, behind), (Cursor::At(.., given), Some(stored)) if given != stored) {
        return Ok(None);
    }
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
        .run([sql!["SELECT serial, id, at_ms, events, changes", from, end, " ORDER BY serial"]])
        .await?;
    let commits: Vec<(i64, Uuid, Time, i64, Json<Changes>)> = mysql::decode(&commits)?;

    // Each event as where to find it: a step, or a movement's row and its place there.
    let places = commits.iter().flat_map(|(serial, id, at, count, Json(changes))| {
        let movements =
            changes.0.iter().flat_map(|moved| (0..moved.3).map(move |n| Ok((moved, n))));
        let cursor = move |read| {
            if i64::from(read) == *count {
                Cursor::At(serial + 1, 0, seal(*id))
            } else {
                Cursor::At(*serial, read, seal(*id))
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
    let end = Cursor::At(last + 1, 0, at_end.unwrap_or_default());
    let next = events.get(limit - 1).map_or(end, |last| last.cursor);
    Ok(Some((events, next)))
}
