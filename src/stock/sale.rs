//! A SKU's sale rules, what counts against each user's limits, and the tables of both.

use std::collections::BTreeMap;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use sqlx::FromRow;
use sqlx::mysql::MySqlRow;

use super::Stock;
use super::books::Books;
use super::gate::Gate;
use super::model::{Level, Reservation, Status};
use super::request::Cart;
use crate::store::batch::Record;
use crate::store::sql::{Json, List, NOW, Sql, sql};
use crate::store::{Unavailable, mysql};
use crate::value::{Id, Time, is_default};

/// In the order of `RULES_OF_LEVEL`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct SaleRules {
    pub limit_per_user: Option<i64>,
    /// Tells this limit from an earlier one, whose purchases no longer count.
    pub limited_since_ms: i64,
    pub starts_at_ms: Option<i64>,
    pub ends_at_ms: Option<i64>,
    pub backorder: i64,
}

/// A column for a read of levels. A locking read doesn't lock, or skip, the rows of a subquery.
pub const RULES_OF_LEVEL: &str = "(SELECT CAST(JSON_ARRAY(limit_per_user, limited_since_ms, \
    starts_at_ms, ends_at_ms, backorder) AS BINARY) FROM sale_rules WHERE sale_rules.sku = stock_levels.sku)";

impl SaleRules {
    /// Whether they can refuse a cart for which there are enough units.
    pub fn can_refuse(&self) -> bool {
        self.limit_per_user.or(self.starts_at_ms).or(self.ends_at_ms).is_some()
    }

    pub fn starts_at(&self) -> Option<Time> {
        self.starts_at_ms.map(Time)
    }

    pub fn ends_at(&self) -> Option<Time> {
        self.ends_at_ms.map(Time)
    }
}

impl Stock {
    /// `None` for a SKU that has no level.
    pub async fn rules(&self, sku: &Id) -> Result<Option<SaleRules>, Unavailable> {
        Ok(self.locations(sku, None, 1).await?.pop().map(|level| level.rules))
    }

    /// Says whether the SKU has a level, without which nothing is stored.
    pub async fn set_rules(&self, sku: &Id, rules: SaleRules) -> Result<bool, Unavailable> {
        if self.rules(sku).await?.is_none() {
            return Ok(false);
        }
        let SaleRules { limit_per_user, starts_at_ms, ends_at_ms, backorder, .. } = rules;
        let store = sql![
            "INSERT INTO sale_rules VALUES ",
            (sku, limit_per_user, NOW, starts_at_ms, ends_at_ms, backorder),
            " ON DUPLICATE KEY UPDATE limited_since_ms = IF(limit_per_user IS NULL, \
             GREATEST(VALUES(limited_since_ms), limited_since_ms + 1), limited_since_ms), \
             limit_per_user = VALUES(limit_per_user), starts_at_ms = VALUES(starts_at_ms), \
             ends_at_ms = VALUES(ends_at_ms), backorder = VALUES(backorder)",
        ];
        let (mut session, _turn) = self.aside().await?;
        let [_, levels] =
            session.run([store, sql![Level::select_all(), " WHERE sku = ", sku]]).await?;
        Gate(self.stores.clone()).repair(&mysql::decode(&levels)?).await;
        Ok(true)
    }
}

#[derive(Clone, Debug)]
pub struct Buyer {
    pub user: Id,
    /// As it was read.
    pub version: i64,
    pub standing: Standing,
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

/// The users whose standing the rules may need, once the levels and reservations are in the books.
pub fn concerned_users<'b>(
    books: &'b Books,
    carts: impl Iterator<Item = &'b Cart>,
) -> HashSet<&'b Id> {
    let limited = books.levels.values().any(|level| level.rules.limit_per_user.is_some());
    let carts = carts.filter(|cart| limited || cart.shopper_units.is_some());
    let reservations = books.reservations.values().filter(|made| limited || made.is_counted());
    carts.map(|cart| &cart.user).chain(reservations.map(|made| &made.user)).flatten().collect()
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
        let (user, version, Json(standing)) = FromRow::from_row(row)?;
        Ok(Self { user, version, standing })
    }
}

/// Fails the transaction, by way of a NULL, if another has written one of them since it was read.
/// One user's carts may lock different levels, and a lock on users could be left by a frozen instance.
pub fn write_buyers<'b>(buyers: impl Iterator<Item = &'b Buyer>) -> Sql {
    sql![
        "INSERT INTO buyers (user, version, standing) VALUES ",
        List(buyers.map(|buyer| (&buyer.user, buyer.version + 1, Json(&buyer.standing)))),
        " ON DUPLICATE KEY UPDATE standing = VALUES(standing), \
         version = IF(version + 1 = VALUES(version), VALUES(version), NULL)",
    ]
}
