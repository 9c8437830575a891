//! What the answers about stock show by themselves, with no word from the ledger.

use super::Promise::{S1, S10};
use super::Verdict;
use super::time::{RECOVERY, Series, TIMEOUT, Troubles};
use crate::history::{Answer, Area, Ask, History, Status};
use crate::report::seconds;

pub fn check(history: &History, verdict: &mut Verdict) {
    oversell(history, verdict);
    failures(history, verdict);
}

/// At no time are more units sold for good than can have been supplied.
fn oversell(history: &History, verdict: &mut Verdict) {
    let mut supplies = Vec::from_iter(history.opening.iter().map(|_| Series::default()));
    for restock in &history.restocks {
        supplies[restock.sku].push(restock.span.begun, restock.units);
    }
    supplies.iter_mut().for_each(Series::sum);

    let mut sales = Vec::new();
    for order in history.orders.iter().filter(|it| it.calls.iter().all(|it| it.ask != Ask::Cancel))
    {
        let sold = order.calls.iter().filter(|call| {
            matches!(call.answer, Some(Answer::Done(Status::Confirmed | Status::Fulfilled)))
        });
        if let Some(time) = sold.map(|call| call.span.done).min() {
            sales.extend(order.lines.iter().map(|&(sku, units)| (time, sku, units)));
        }
    }
    sales.sort_unstable();
    let mut sold = vec![0; supplies.len()];
    for (time, sku, units) in sales {
        sold[sku] += i64::from(units);
        let supplied = i64::from(history.opening[sku]) + supplies[sku].by(time);
        verdict.hold(S1, sold[sku] <= supplied, || {
            format!("s{sku} is oversold at {}: {} of {supplied} units", seconds(time), sold[sku])
        });
    }
}

/// Every answer is one that the API has, and no fault of Redis makes stock fail.
fn failures(history: &History, verdict: &mut Verdict) {
    for surprise in &history.surprises {
        verdict.hold(S10, false, || surprise.clone());
    }
    let errors = || history.setbacks.iter().filter(|setback| setback.status >= Some(500));
    for error in errors() {
        verdict.hold(S10, error.status == Some(503), || format!("not a 503: {error:?}"));
    }
    // A machine that stalls for seconds loses its links to MySQL too.
    let stalls = Troubles::new(history, (Area::Stock, TIMEOUT), |_| None);
    // A request may still be waiting when the next fault strikes.
    let others = Troubles::new(history, (Area::Stock, TIMEOUT), |it| {
        (!it.kind.is_of_redis()).then_some(it.healed)
    });
    for fault in history.faults.iter().filter(|fault| fault.kind.is_of_redis()) {
        let refused = errors().find(|error| {
            error.area == Area::Stock
                && (fault.struck..fault.back).contains(&error.sent)
                && others.none_between(error.sent, error.done)
                && stalls.none_between(error.sent - RECOVERY, error.done)
        });
        verdict.hold(S10, refused.is_none(), || format!("{refused:?} during {fault:?}"));
    }
}
