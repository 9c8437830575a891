//! Keeps the gate and the history in step with the levels, all the time.
//!
//! It sets gates from the ledger, and books changes made to `on_hand` in SQL. Any other
//! disagreement is the audit's to report, and nobody's to rewrite.

use std::time::Duration;

use futures_util::future::join_all;

use super::Stock;
use super::gate::Gate;
use super::model::{Level, LevelKey};
use super::request::Request;
use crate::store::mysql::{self, Session};
use crate::store::sql::sql;
use crate::store::tasks::rest;

const PAGE_LEVELS: i64 = 1_000;
const PAUSE: Duration = Duration::from_millis(500);

pub async fn run(stock: Stock) {
    let mut session = stock.stores.mysql.session();
    let mut after = None;
    loop {
        let round = async {
            let levels = page(&mut session, after.as_ref()).await?;
            after = next_after(&levels);
            // Not waited for, since someone may have one of the levels locked.
            let _ = tokio::time::timeout(PAUSE, reconcile(&stock, &levels)).await;
            Ok::<_, mysql::Error>(())
        };
        rest("reconcile", round.await, PAUSE).await;
    }
}

pub(super) async fn page(
    session: &mut Session,
    after: Option<&LevelKey>,
) -> Result<Vec<Level>, mysql::Error> {
    let [rows] = session.run([sql![Level::in_order_after(after), " LIMIT ", PAGE_LEVELS]]).await?;
    mysql::decode(&rows)
}

/// Where the next page starts, if there is one.
pub(super) fn next_after(page: &[Level]) -> Option<LevelKey> {
    page.get(PAGE_LEVELS as usize - 1).map(|last| last.key.clone())
}

pub(super) async fn reconcile(stock: &Stock, levels: &[Level]) {
    let repaired = Gate(stock.stores.clone()).repair(levels).await;
    metrics::counter!("stockade_gate_repairs_total").increment(repaired);

    let changed_in_sql = levels.iter().filter(|level| level.unbooked() != 0);
    join_all(changed_in_sql.map(|level| stock.submit(Request::Touch(level.key.clone())))).await;
}
