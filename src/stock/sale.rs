//! A SKU's sale rules, and their table.

use std::time::Duration;

use backon::Retryable;
use serde::Deserialize;

use super::Stock;
use super::gate::Gate;
use super::model::Level;
use super::tables::FROM_LEVELS;
use crate::store::sql::{NOW, sql};
use crate::store::{Unavailable, mysql, retries};
use crate::value::{Id, Time};

/// Short, since a change of rules holds some of a SKU's levels while it waits for another.
const LOCK_PATIENCE: Duration = Duration::from_millis(100);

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
        // Waits for sales that are committing, whose retries the new rules might otherwise refuse.
        let lock = sql!["SELECT 1", FROM_LEVELS, " WHERE sku = ", sku, " FOR UPDATE"];
        let read = sql![Level::select_all(), " WHERE sku = ", sku];
        let statements = [lock.within(LOCK_PATIENCE), store, read];
        let attempt = || async {
            let (mut session, _turn) = self.stores.mysql.aside().await?;
            session.begin();
            Ok(session.commit(statements.clone()).await?)
        };
        let is_locked = |why: &Unavailable| matches!(why, Unavailable::Locked);
        let [_, _, levels] = attempt.retry(retries()).when(is_locked).await?;
        Gate(self.stores.clone()).repair(&mysql::decode(&levels)?).await;
        Ok(true)
    }
}
