//! The second invalidation of a change.
//!
//! MySQL sends a transaction's events before InnoDB shows its rows, so a read that follows the
//! first invalidation can still cache the old row, under a perfectly good lease. The transaction
//! keeps its row locks until it can be seen. So: get a shared lock on a changed row, then
//! invalidate again.

use std::sync::Arc;
use std::time::Duration;

use sqlx::mysql::MySqlRow;
use tokio::sync::Semaphore;

use super::Change;
use crate::catalog::{Catalog, in_order_after};
use crate::store::mysql::{self, Cause, MySql};
use crate::store::pauses;
use crate::store::sql::{List, Sql, sql};
use crate::value::Id;

const PATIENCE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const PAGE_ROWS: i64 = 2_000;
const WAITING_CONNECTIONS: usize = 4;

#[derive(Clone)]
pub struct Settler {
    pub catalog: Catalog,
    mysql: MySql,
    /// Apart, so that a first try doesn't queue behind the retries of rows that stay locked.
    first_turns: Arc<Semaphore>,
    later_turns: Arc<Semaphore>,
}

impl Settler {
    pub fn new(catalog: Catalog, mysql: MySql) -> Self {
        let turns = || Arc::new(Semaphore::new(WAITING_CONNECTIONS));
        Self { catalog, mysql, first_turns: turns(), later_turns: turns() }
    }

    /// One try, which says whether the change could be seen. It invalidates either way, since the
    /// lock may by now be a later transaction's.
    pub async fn attempt(&self, change: &Change) -> anyhow::Result<bool> {
        let turn = self.first_turns.acquire().await;
        let seen = self.lock_witnesses(change).await?
            && (!change.any_row || self.lock_page(&mut Id::trusted("")).await? == Some(true));
        drop(turn);
        self.catalog.invalidate(change.products()).await?;
        Ok(seen)
    }

    /// Tries until the change can be seen, taking turns at a few connections.
    pub async fn wait(&self, change: &Change) -> anyhow::Result<()> {
        let (mut after, mut unlocked_rows) = (Id::trusted(""), change.any_row);
        let mut pauses = pauses(PATIENCE, LONGEST_PAUSE);
        loop {
            let turn = self.later_turns.acquire().await;
            while unlocked_rows && let Some(last) = self.lock_page(&mut after).await? {
                unlocked_rows = !last;
            }
            let seen = !unlocked_rows && self.lock_witnesses(change).await?;
            drop(turn);
            self.catalog.invalidate(change.products()).await?;
            if seen {
                return Ok(());
            }
            // One long lock must not keep emptying the whole cache.
            if let Some(pause) = pauses.next().filter(|_| change.everything) {
                tokio::time::sleep(pause).await;
            }
        }
    }

    async fn lock_witnesses(&self, change: &Change) -> Result<bool, mysql::Error> {
        let rows = sql![
            "SELECT 1 FROM products FORCE INDEX (PRIMARY) WHERE id IN (",
            List(&change.witnesses),
            ") LOCK IN SHARE MODE"
        ];
        Ok(self.lock(rows).await?.is_some())
    }

    /// Locks the next rows and moves `after` past them. Says whether they were the last.
    async fn lock_page(&self, after: &mut Id) -> Result<Option<bool>, mysql::Error> {
        let page = sql![
            "SELECT id FROM products",
            in_order_after(after),
            " LIMIT ",
            PAGE_ROWS,
            " LOCK IN SHARE MODE"
        ];
        let Some(rows) = self.lock(page).await? else { return Ok(None) };
        let last = rows.get(PAGE_ROWS as usize - 1..).filter(|last| !last.is_empty());
        if let Some(last) = last {
            (*after,) = mysql::decode_one(last)?;
        }
        Ok(Some(last.is_none()))
    }

    /// `None` if someone holds the lock. It is let go at once.
    async fn lock(&self, select: Sql) -> Result<Option<Vec<MySqlRow>>, mysql::Error> {
        match self.mysql.session().run([select.within(PATIENCE)]).await {
            Ok([rows]) => Ok(Some(rows)),
            Err(error) if matches!(error.cause(), Cause::Locked | Cause::Deadlock) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
