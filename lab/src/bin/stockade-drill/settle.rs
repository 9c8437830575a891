//! The waits between faults and after the last one, and the reading of the final state.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use sqlx::MySqlPool;
use tokio::time::{sleep, timeout};

use crate::check::RECOVERY;
use crate::history::{Act, Area, Count, Ledger, Micros, Movement, Sku};
use crate::load::http::Request;
use crate::load::{Caller, Load, counts, products, sql, stock};

/// Far past every promise. What hasn't happened by then is left for the checker to report.
const PATIENCE: Duration = Duration::from_secs(15);
const READERS: usize = 32;

async fn until(pause_ms: u64, mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            sleep(Duration::from_millis(pause_ms)).await;
        }
    };
    let _ = timeout(PATIENCE, wait).await;
}

/// Waits until every instance serves again.
pub async fn service(load: &Rc<Load>, healed: Micros) {
    // The clients write products too seldom to show it promptly.
    let instances = if load.naive { 0 } else { load.instances.borrow().len() };
    let rename = async |n| products::rename(&mut Caller::new(load, Area::Products, n), n).await;
    join_all((0..instances).map(rename)).await;
    until(5, async || load.has_served_since(healed)).await;
}

/// Waits until MySQL has every change to a count that the fault may have left in one place only.
/// Before that, another fault would be a double failure, which C4 doesn't cover.
pub async fn counts(load: &Rc<Load>) {
    if load.naive {
        return sleep(Duration::from_secs(1)).await;
    }
    load.counts_rest.set(true);
    let exact = async |(n, count)| {
        let mut caller = Caller::new(load, Area::Counts, n);
        until(100, async || {
            let shown = counts::read(&mut caller, count, None, true).await;
            let owed = load.owed.borrow().get(&count).copied().unwrap_or(0);
            // A keyless increment that was doubted isn't owed, and may have counted.
            let enough = |it| it == owed || (matches!(count, Count::Keyless(_)) && it > owed);
            shown.is_some_and(|shown| shown.stored == Some(shown.count) && enough(shown.count))
        })
        .await;
    };
    let usual = counts::USUAL.flat_map(|n| [Count::Keyed(n), Count::Keyless(n), Count::Likes(n)]);
    join_all(usual.enumerate().map(exact)).await;
    load.counts_rest.set(false);
}

/// Once the clients have stopped.
pub async fn close(load: &Rc<Load>, mysql: &MySqlPool) -> sqlx::Result<()> {
    let recovery = sleep(Duration::from_micros(RECOVERY as u64));
    if !load.naive {
        counts(load).await;
        for sku in 0..stock::SKUS {
            until(100, async || sql::level(mysql, sku).await.is_ok_and(|it| it.held == 0)).await;
        }
    }
    recovery.await;
    load.history.borrow_mut().closed = load.now();

    read_counts(load).await;
    if load.naive {
        return Ok(());
    }
    let instances = load.instances.borrow().len();
    for product in 0..products::PRODUCTS {
        sql::read_product(load, mysql, product).await?;
        for instance in 0..instances {
            products::read(&mut Caller::new(load, Area::Products, instance), product).await;
        }
    }
    let ledger = async |sku| {
        let movements = movements(&mut Caller::new(load, Area::Stock, sku), sku).await;
        sql::level(mysql, sku).await.map(|level| Ledger { movements, level })
    };
    for first in (0..stock::SKUS).step_by(2) {
        let pair = tokio::try_join!(ledger(first), ledger(first + 1))?;
        load.history.borrow_mut().ledgers.extend([pair.0, pair.1]);
    }
    Ok(())
}

/// Every count, and every user's vote.
async fn read_counts(load: &Rc<Load>) {
    let mut wanted = HashSet::new();
    for call in &load.history.borrow().counts {
        wanted.insert((call.count, None));
        if let Act::Vote(user, _) = call.act {
            wanted.insert((call.count, Some(user)));
        }
    }
    let reader = async |n| {
        let mut caller = Caller::new(load, Area::Counts, n);
        for &(count, user) in wanted.iter().skip(n).step_by(READERS) {
            counts::read(&mut caller, count, user, true).await;
        }
    };
    join_all((0..READERS).map(reader)).await;
}

async fn movements(caller: &mut Caller, sku: Sku) -> Vec<Movement> {
    stock::read_level(caller, sku, Request::get(format!("/v1/stock/s{sku}"))).await;
    let (mut movements, mut query) = (Vec::new(), "limit=1000".to_owned());
    loop {
        let (page, next_cursor) = stock::movements(caller, sku, &query).await;
        movements.extend(page);
        let Some(cursor) = next_cursor else { break };
        query = format!("limit=1000&cursor={cursor}");
    }
    movements.reverse();
    movements
}
