//! What counts against each user's limits, and its table.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use sqlx::FromRow;
use sqlx::mysql::MySqlRow;

use super::books::Books;
use super::model::{Reservation, Status};
use super::request::Cart;
use super::sale::SaleRules;
use crate::store::mysql::{self, Session};
use crate::store::record::Record;
use crate::store::sql::{Json, List, Sql, sql};
use crate::value::{Id, Time, is_default};

/// How many of a user's reservations their row lists. Further ones go to `user_reservations`.
const LISTED: usize = 16;

/// Users that have been looked up, whether or not they have a row.
pub type Buyers = HashMap<Id, Buyer>;

#[derive(Clone, Debug)]
pub struct Buyer {
    pub user: Id,
    /// As it was read, or `None` if there was no row.
    version: Option<i64>,
    pub standing: Standing,
    /// Reservations, with their times. The row is written anyway, so listing one here costs no
    /// index entry.
    pub listed: Vec<(i64, Id)>,
}

impl Buyer {
    pub fn unseen(user: Id) -> Self {
        Self { user, version: None, standing: Standing::default(), listed: Vec::new() }
    }

    /// Says whether there was room.
    pub fn list(&mut self, reservation: &Reservation) -> bool {
        let has_room = self.listed.len() < LISTED;
        self.listed.extend(has_room.then(|| (reservation.created_at.0, reservation.id.clone())));
        has_room
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    /// Units in the holds that they made as a shopper.
    #[serde(skip_serializing_if = "is_default")]
    pub held: i64,
    /// For each limited SKU: which limit, and the units taken under it.
    #[serde(skip_serializing_if = "is_default")]
    taken: BTreeMap<Id, (i64, i64)>,
}

impl Standing {
    pub fn taken(&self, sku: &Id, rules: &SaleRules) -> i64 {
        let current = self.taken.get(sku).filter(|(since, _)| *since == rules.limited_since_ms);
        current.map_or(0, |(_, units)| *units)
    }

    /// Counts a reservation in, or with a `sign` of -1 out.
    pub fn count(&mut self, reservation: &Reservation, sign: i64) {
        for line in reservation.lines.iter().filter(|_| reservation.status.has_units()) {
            if reservation.by_shopper && reservation.status == Status::Held {
                self.held = self.held.saturating_add(sign * line.quantity);
            }
            let Some(since) = line.progress.counted_since_ms else { continue };
            let taken = self.taken.entry(line.level.sku.clone()).or_default();
            if taken.0 < since {
                *taken = (since, 0);
            }
            if taken.0 == since {
                taken.1 = taken.1.saturating_add(sign * (line.quantity - line.progress.cancelled));
            }
            if taken.1 <= 0 {
                self.taken.remove(&line.level.sku);
            }
        }
    }
}

impl Reservation {
    /// Whether it has a part in its user's standing.
    pub(super) fn is_counted(&self) -> bool {
        self.by_shopper || self.lines.iter().any(|line| line.progress.counted_since_ms.is_some())
    }
}

/// Reads the users whose standing the rules may need, once the levels and reservations are in the
/// books. A cart's user who is there already isn't read again: if they have changed, the write fails.
pub async fn read<'c>(
    session: &mut Session,
    books: &mut Books,
    carts: impl Iterator<Item = &'c Cart>,
) -> Result<(), mysql::Error> {
    let limited = books.levels.values().any(|level| level.rules.limit_per_user.is_some());
    let carts = carts.filter(|cart| limited || cart.shopper_units.is_some());
    let reservations = books.reservations.values().filter(|made| limited || made.is_counted());
    let users =
        carts.filter_map(|cart| cart.user.clone()).filter(|user| !books.buyers.contains_key(user));
    // A reservation may be newer than an earlier read of its user.
    let users: HashSet<Id> =
        users.chain(reservations.filter_map(|made| made.user.clone())).collect();

    let [rows] = session.run([Buyer::select(&users)]).await?;
    books.buyers.extend(users.into_iter().map(|user| (user.clone(), Buyer::unseen(user))));
    books.buyers.extend(Buyer::by_key(&rows)?);
    Ok(())
}

impl Record for Buyer {
    type Key = Id;

    fn key(&self) -> &Id {
        &self.user
    }

    fn select<'k>(users: impl IntoIterator<Item = &'k Id>) -> Sql {
        sql!["SELECT user, version, standing FROM buyers WHERE user IN (", List(users), ")"]
    }
}

impl FromRow<'_, MySqlRow> for Buyer {
    fn from_row(row: &MySqlRow) -> sqlx::Result<Self> {
        let (user, version, Json((standing, listed))) = FromRow::from_row(row)?;
        Ok(Self { user, version, standing, listed })
    }
}

/// Fails the transaction, by a duplicate or a NULL, if another has written one of them since it was
/// read. One user's carts may lock different levels, and a frozen instance could keep a lock on users.
pub fn write<'b>(buyers: impl Iterator<Item = &'b Buyer>, now: Time) -> [Sql; 2] {
    // From the clock, so that a row that was pruned and made again repeats no version.
    let next = |buyer: &Buyer| buyer.version.map_or(now.0 * 1000, |version| version + 1);
    let insert = |buyers: Vec<&Buyer>| {
        let rows = buyers
            .into_iter()
            .map(|buyer| (&buyer.user, next(buyer), Json((&buyer.standing, &buyer.listed))));
        sql!["INSERT INTO buyers (user, version, standing) VALUES ", List(rows)]
    };
    let (known, new) = buyers.partition(|buyer| buyer.version.is_some());
    let if_unchanged = " ON DUPLICATE KEY UPDATE standing = VALUES(standing), \
        version = IF(version + 1 = VALUES(version), VALUES(version), NULL)";
    [insert(new), insert(known).then(if_unchanged)]
}
