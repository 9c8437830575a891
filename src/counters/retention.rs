//! Forgets the idempotency keys of increments once they are old.

use std::time::Duration;

use crate::store::mysql::MySql;
use crate::store::sql::{NOW, sql};
use crate::store::tasks::rest;

const KEEP_MS: i64 = 3_600_000;
/// After a start or an outage, retries that are still in a backlog get this long to meet their keys.
const GRACE: Duration = Duration::from_secs(60);

pub async fn run(mysql: MySql) {
    let mut session = mysql.session();
    tokio::time::sleep(GRACE).await;
    loop {
        let old = sql![" FROM counter_receipts WHERE created_at_ms < ", NOW, " - ", KEEP_MS];
        let round = session.prune(old).await;
        let pause = match round {
            Ok(true) => Duration::ZERO,
            Ok(false) => Duration::from_secs(1),
            Err(_) => GRACE,
        };
        rest("counter_retention", round, pause).await;
    }
}
