//! Products. A read is stale if it was sent too long after a newer row was acknowledged. However
//! slow the machine, that can't be the reader's own delay.

use std::collections::HashMap;

use super::Promise::{P1, P2, P3};
use super::Verdict;
use super::time::{RECOVERY, SLOW, Series, TIMEOUT, Troubles};
use crate::history::{Access, Area, History, Micros, Run, SECOND};

/// Ten times what a write may take to reach another instance, when nothing is wrong.
const PUSH: Micros = SECOND / 10;

/// The newest of something that clients had seen of a product, by time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Newest {
    VersionWritten,
    VersionWrittenBy(Run),
    PriceWritten,
    VersionServedBy(Run),
    PriceServedBy(Run),
}

pub fn check(history: &History, verdict: &mut Verdict) {
    use Newest::{PriceServedBy, PriceWritten, VersionServedBy, VersionWritten, VersionWrittenBy};

    let mut series = HashMap::<_, Series>::new();
    for call in &history.products {
        let (version, price) = (call.row.version, call.row.price_minor);
        let points: &[_] = match call.by {
            Access::Write(run) => &[(VersionWritten, version), (VersionWrittenBy(run), version)],
            Access::Read(run) => &[(VersionServedBy(run), version), (PriceServedBy(run), price)],
            Access::SqlWrite => &[(PriceWritten, price)],
            Access::SqlRead => &[],
        };
        for &(of, value) in points {
            series.entry((call.product, of)).or_default().push(call.span.done, value);
        }
    }
    series.values_mut().for_each(|series| series.fold(i64::max));
    // The promises' one exception: what is cached is served while MySQL is unreachable.
    let outages = Troubles::new(history, (Area::Products, TIMEOUT), |it| {
        it.kind.is_of_mysql().then_some(it.back)
    });

    let unsettled = Troubles::new(history, (Area::Products, SLOW), |it| Some(it.back));

    for call in &history.products {
        let (span, version, price) = (call.span, call.row.version, call.row.price_minor);
        let newest = |of, ago: Micros| {
            series.get(&(call.product, of)).map_or(0, |series| series.before(span.sent - ago))
        };
        let stale = |newest| format!("{newest} had been acknowledged: {call:?}");
        match call.by {
            Access::Read(run) => {
                let bounds = [
                    (P1, version, VersionWrittenBy(run), VersionServedBy(run), 0),
                    (P1, version, VersionWritten, VersionServedBy(run), SECOND),
                    (P3, price, PriceWritten, PriceServedBy(run), RECOVERY),
                ];
                // An old row that comes back needn't stay for long to be seen.
                if unsettled.none_between(span.sent - SECOND, span.done) {
                    let due = newest(VersionWritten, PUSH).min(newest(VersionServedBy(run), 0));
                    verdict.hold(P2, version >= due, || {
                        format!("an old row is back after {due} was served: {call:?}")
                    });
                }
                for (promise, shown, written, served, allowed) in bounds {
                    if allowed == 0 || outages.none_between(span.sent - allowed, span.done) {
                        let (due, served) = (newest(written, allowed), newest(served, 0));
                        verdict.hold(promise, shown >= due, || stale(due));
                        verdict.hold(P2, shown >= due.min(served), || {
                            format!("an old row is back after {served} was served: {call:?}")
                        });
                    }
                }
            }
            Access::SqlRead => {
                for (promise, shown, written) in
                    [(P1, version, VersionWritten), (P3, price, PriceWritten)]
                {
                    let due = newest(written, 0);
                    verdict.hold(promise, shown >= due, || stale(due));
                }
            }
            Access::Write(_) | Access::SqlWrite => {}
        }
    }
}
