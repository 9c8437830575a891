//! The first half of a ledger transaction: locking a batch's rows and reading them into books.

use std::time::Duration;

use foldhash::HashSet;
use sqlx::Row as _;

use super::books::{Books, Remembered};
use super::buyers::{self, Buyers};
use super::lanes::Row;
use super::model::{Level, LevelKey, Reservation};
use super::request::Request;
use super::tables;
use crate::limits::CART_LINES;
use crate::store::mysql::{self, Session};
use crate::store::record::Record;
use crate::store::sql::{Json, NOW, Sql, sql};

/// One turn of a lane that waits on a long lock.
pub const TURN: Duration = Duration::from_millis(200);

/// Bounds the levels that one statement locks. The ledger splits a batch that has more.
const STEPPED_LINES: usize = 4 * CART_LINES;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait<'r> {
    /// Skip rows that are locked.
    Never,
    /// Wait for them in key order, and soon fail.
    Briefly(Duration),
    /// Wait a turn for this row, holding nothing, or fail. Then skip.
    For(&'r Row),
}

pub struct Locked {
    pub books: Books,
    /// Rows that exist, and that we don't hold.
    skipped: HashSet<Row>,
}

impl Locked {
    /// A row that the request needs and can't have.
    pub fn blocking(&self, request: &Request) -> Option<Row> {
        if self.skipped.is_empty() {
            return None;
        }
        let reservation = request.stepped().cloned().map(Row::Reservation);
        let levels = needed_levels(&self.books, request).cloned().map(Row::Level);
        reservation.into_iter().chain(levels).find(|row| self.skipped.contains(row))
    }
}

fn needed_levels<'a>(books: &'a Books, request: &'a Request) -> impl Iterator<Item = &'a LevelKey> {
    let reservation = request.stepped().and_then(|id| books.reservations.get(id));
    let lines = reservation.into_iter().flat_map(|reservation| reservation.lines.iter());
    request.levels().chain(lines.map(|line| &line.level))
}

/// Begins a transaction. Without `read_keys`, every cart is taken to be new.
pub async fn lock(
    session: &mut Session,
    requests: &[&Request],
    wait: Wait<'_>,
    read_keys: bool,
    buyers: Buyers,
) -> Result<Locked, mysql::Error> {
    let locking = |select: Sql| match wait {
        Wait::Briefly(patience) => select.then(" FOR UPDATE").within(patience),
        Wait::Never | Wait::For(_) => select.then(" FOR UPDATE SKIP LOCKED"),
    };
    let awaited = match wait {
        Wait::For(Row::Level(key)) => Level::select([key]).then(" FOR UPDATE").within(TURN),
        Wait::For(Row::Reservation(id)) => {
            Reservation::select([id]).then(" FOR UPDATE").within(TURN)
        }
        Wait::Never | Wait::Briefly(_) => sql![],
    };
    session.begin();

    // Steps name their levels through their reservations.
    let stepped: HashSet<_> = requests.iter().filter_map(|request| request.stepped()).collect();
    let [_, rows] =
        session.run([awaited, locking(Reservation::select(stepped.iter().copied()))]).await?;
    let mut books = Books { reservations: Reservation::by_key(&rows)?, buyers, ..Books::default() };
    let absent_ids: Vec<_> =
        stepped.into_iter().filter(|id| !books.reservations.contains_key(id)).collect();

    // Only now is it known how much the steps will write.
    let lines: usize = books.reservations.values().map(|reservation| reservation.lines.len()).sum();
    if lines > STEPPED_LINES {
        return Err(mysql::Error::TooLarge);
    }

    // Keys and the time are read once the levels are locked, so they are as new as the levels.
    let wanted: HashSet<_> =
        requests.iter().flat_map(|request| needed_levels(&books, request)).cloned().collect();
    let keys = requests.iter().filter_map(|request| request.key()).filter(|_| read_keys);
    let [levels, keyed, receipts] = session
        .run([
            locking(tables::select_levels_and_time(&wanted)),
            Reservation::select(keys),
            tables::select_receipts(
                requests.iter().filter_map(|request| Some(request.receipt()?.id)),
            ),
        ])
        .await?;
    books.levels = Level::by_key(&levels)?;
    books.reservations.extend(Reservation::by_key(&keyed)?);
    for (id, fingerprint, Json(results)) in mysql::decode(&receipts)? {
        books.receipts.insert(id, Remembered { fingerprint, results });
    }

    // A locking read leaves out skipped rows and unknown ones alike. A plain one tells them apart.
    let absent_levels = wanted.iter().filter(|key| !books.levels.contains_key(key));
    let time = if levels.is_empty() { sql!["SELECT ", NOW, " AS now"] } else { sql![] };
    let [absent_levels, reservations, time] =
        session.run([Level::select(absent_levels), Reservation::select(absent_ids), time]).await?;
    books.now = levels.last().or(time.last()).ok_or(sqlx::Error::RowNotFound)?.try_get("now")?;
    buyers::read(session, &mut books, requests.iter().filter_map(|request| request.cart())).await?;
    let levels = Level::by_key(&absent_levels)?.into_keys().map(Row::Level);
    let reservations = Reservation::by_key(&reservations)?.into_keys().map(Row::Reservation);
    Ok(Locked { books, skipped: levels.chain(reservations).collect() })
}
