//! Forgets what has grown old. `ledger_commits` lists what each transaction touched, so it serves
//! as the index by age that `reservations` and `stock_history` don't have.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Stock;
use super::buyers::{self, Buyer, Standing};
use super::commits::{self, Changes};
use super::history::rows_where;
use super::model::{LevelKey, Reservation};
use crate::limits::BATCH_ROWS;
use crate::store::mysql::{self, Session};
use crate::store::record::Record;
use crate::store::sql::{AnyOf, Json, List, NOW, sql};
use crate::store::tasks::rest;
use crate::value::{Id, Time};

const PAUSE: Duration = Duration::from_secs(2);
/// Between rounds that found something, so that sales have most of MySQL.
const BREATH: Duration = Duration::from_millis(50);
/// Fewer are left for each reader of the feed to look through, so that a quiet service writes nothing.
const UNMARKED_COMMITS: i64 = 200;
const ROUND_COMMITS: i64 = 500;
/// Ranges in one statement. With many more, MariaDB scans the table.
const RANGES: usize = 500;

pub async fn run(stock: Stock, days: i64) {
    loop {
        let round = round(&mut stock.stores.mysql.session(), days).await;
        let pause = if matches!(round, Ok(true)) { BREATH } else { PAUSE };
        rest("retention", round, pause).await;
    }
}

/// Says whether there was anything to prune.
async fn round(session: &mut Session, days: i64) -> Result<bool, mysql::Error> {
    let cutoff = sql![NOW, " - ", days * 24 * 60 * 60 * 1000];
    let oldest =
        sql!["SELECT at_ms < ", cutoff.clone(), " FROM ledger_commits ORDER BY serial LIMIT 1"];
    let [oldest] = session.run([oldest]).await?;
    let is_due = mysql::decode::<(bool,)>(&oldest)? == [(true,)];
    commits::mark_end(session, if is_due { 1 } else { UNMARKED_COMMITS }).await?;
    let receipts =
        session.prune(sql![" FROM stock_receipts WHERE created_at_ms < ", cutoff.clone()]).await?;
    if !is_due {
        return Ok(receipts);
    }

    session.begin();
    let [turn, ages] = session
        .run([
            sql![
                "SELECT ",
                cutoff,
                " FROM feed_marks WHERE mark = 'pruned' FOR UPDATE SKIP LOCKED"
            ],
            sql![
                "SELECT serial, at_ms, events FROM ledger_commits \
                 WHERE serial <= (SELECT MAX(serial) FROM feed_marks) ORDER BY serial LIMIT ",
                ROUND_COMMITS
            ],
        ])
        .await?;
    let cutoff: Option<(Time,)> = mysql::decode(&turn)?.pop();
    let (mut end, mut size) = (None, 0);
    for (serial, at, events) in mysql::decode::<(i64, Time, i64)>(&ages)? {
        if size >= BATCH_ROWS as i64 || cutoff.is_none_or(|(cutoff,)| at >= cutoff) {
            break;
        }
        (end, size) = (Some(serial), size + events);
    }
    match cutoff.zip(end) {
        Some(((cutoff,), end)) => prune_through(session, end, cutoff).await?,
        None => session.rollback().await,
    }
    Ok(receipts || end.is_some())
}

async fn prune_through(session: &mut Session, end: i64, cutoff: Time) -> Result<(), mysql::Error> {
    let old = sql![" FROM ledger_commits WHERE serial <= ", end];
    let [commits] = session.run([sql!["SELECT serial, changes", old, " ORDER BY serial"]]).await?;
    let (mut serials, mut openings, mut ids) = (Vec::new(), BTreeMap::new(), BTreeSet::new());
    for (serial, changes) in mysql::decode::<(i64, Option<Json<Changes>>)>(&commits)? {
        serials.push(serial);
        if let Some(Json(changes)) = changes {
            openings.extend(changes.0.iter().map(commits::Moved::row));
            ids.extend(changes.steps().filter(|step| step.status.is_final()).map(|step| step.id));
        }
    }
    for openings in Vec::from_iter(openings).chunks(RANGES) {
        fold(session, openings).await?;
    }
    for ids in Vec::from_iter(ids).chunks(RANGES) {
        forget(session, ids, cutoff).await?;
    }
    let delete =
        "DELETE ledger_commits FROM ledger_commits FORCE INDEX (PRIMARY) WHERE serial IN (";
    let mark = sql!["UPDATE feed_marks SET serial = ", end, " WHERE mark = 'pruned'"];
    session.commit([sql![delete, List(serials), ")"], mark]).await.map(drop)
}

/// Makes each of these rows its level's opening balance, so that the history still adds up.
async fn fold(session: &mut Session, rows: &[(LevelKey, i64)]) -> Result<(), mysql::Error> {
    let those = |relation| rows_where(relation, rows.iter().map(|(level, seq)| (level, *seq)));
    let open = "UPDATE stock_history FORCE INDEX (PRIMARY) \
        SET movements = JSON_ARRAY(JSON_ARRAY('opening', on_hand, held, confirmed, NULL))";
    let delete = "DELETE stock_history FROM stock_history FORCE INDEX (PRIMARY)";
    session.run([sql![open, those(" = ")], sql![delete, those(" < ")]]).await.map(drop)
}

/// One that has changed since, by a return or a late payment, is listed again by a later commit.
async fn forget(session: &mut Session, ids: &[Id], cutoff: Time) -> Result<(), mysql::Error> {
    let [rows] = session.run([Reservation::select(ids).then(" FOR UPDATE")]).await?;
    let mut old: Vec<Reservation> = mysql::decode(&rows)?;
    old.retain(|made| made.status.is_final() && made.changed_at < cutoff);
    let listed = old.iter().filter_map(|made| {
        let user = made.user.as_ref()?;
        Some(sql![
            "user = ",
            user,
            " AND created_at_ms = ",
            made.created_at,
            " AND id = ",
            &made.id
        ])
    });
    let users = || old.iter().filter_map(|made| made.user.as_ref());
    let [rows] = session.run([Buyer::select(users())]).await?;
    let mut changed: Vec<Buyer> = mysql::decode(&rows)?;
    for buyer in &mut changed {
        buyer.listed.retain(|(_, id)| !old.iter().any(|made| made.id == *id));
    }
    let [_, write_buyers] = buyers::write(changed.iter(), cutoff);
    let nothing = Json((Standing::default(), [(); 0]));
    let delete = |table| sql!["DELETE ", table, " FROM ", table, " FORCE INDEX (PRIMARY) WHERE "];
    session
        .run([
            sql![delete("reservations"), "id IN (", List(old.iter().map(|made| &made.id)), ")"],
            sql![delete("user_reservations"), AnyOf(listed)],
            write_buyers,
            sql![delete("buyers"), "standing = ", nothing, " AND user IN (", List(users()), ")"],
        ])
        .await
        .map(drop)
}
