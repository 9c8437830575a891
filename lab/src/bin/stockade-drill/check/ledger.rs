//! Each level's movements: they add up, requests explain them, and every read is one of their
//! balances.

use super::Promise::{S1, S2, S3, S5, S7};
use super::time::Series;
use super::{Verdict, orders};
use crate::history::{Answer, Cause, History, Ledger, Level, Micros, Movement, NEVER, Sku, Span};

/// What the clients know of when a movement was committed.
#[derive(Clone, Copy)]
pub struct Window {
    pub after: Micros,
    pub before: Micros,
}

pub fn check(history: &History, verdict: &mut Verdict) {
    let unknown = Window { after: Micros::MIN, before: NEVER };
    let mut windows =
        Vec::from_iter(history.ledgers.iter().map(|it| vec![unknown; it.movements.len()]));
    for (sku, ledger) in history.ledgers.iter().enumerate() {
        sums(history, sku, ledger, verdict);
    }
    for (sku, seen) in &history.glimpses {
        let now = history.ledgers[*sku].movements.get((seen.seq as usize).wrapping_sub(1));
        verdict.hold(S7, now == Some(seen), || format!("s{sku}: {seen:?} has become {now:?}"));
    }
    restocks(history, &mut windows, verdict);
    orders::check(history, &mut windows, verdict);

    let timelines = windows.into_iter().enumerate();
    let timelines = timelines.map(|(sku, windows)| Timeline::new(history, sku, windows, verdict));
    reads(history, &Vec::from_iter(timelines), verdict);
}

fn sums(history: &History, sku: Sku, ledger: &Ledger, verdict: &mut Verdict) {
    let mut level = Level::default();
    for (seq, movement) in (1..).zip(&ledger.movements) {
        let Movement { cause, change, balance, .. } = *movement;
        let opens = cause == Cause::Opening && change.on_hand == history.opening[sku];
        let follows = movement.seq == seq && level.plus(change, 1) == balance;
        verdict.hold(S7, follows && opens == (seq == 1), || {
            format!("s{sku}: {movement:?} doesn't follow from {level:?}")
        });
        // The load never lowers `on_hand`, so no level may be short.
        let possible = balance.available().min(balance.held).min(balance.confirmed) >= 0;
        verdict.hold(S1, possible, || format!("s{sku} is oversold by {movement:?}"));
        level = balance;
    }
    verdict.hold(S7, level == ledger.level, || {
        format!("s{sku} is {:?}, and its history adds up to {level:?}", ledger.level)
    });
}

/// Each one that went through the API is in the history once.
fn restocks(history: &History, windows: &mut [Vec<Window>], verdict: &mut Verdict) {
    let mut times = vec![0; history.restocks.len()];
    for (sku, ledger) in history.ledgers.iter().enumerate() {
        for (movement, window) in ledger.movements.iter().zip(&mut windows[sku]) {
            let Cause::Restock(id) = movement.cause else { continue };
            let asked = history.restocks.get(id as usize).filter(|restock| {
                restock.sku == sku
                    && movement.change == Level { on_hand: restock.units, ..Level::default() }
            });
            verdict.hold(S7, asked.is_some(), || format!("s{sku}: nobody asked for {movement:?}"));
            if let Some(restock) = asked {
                times[id as usize] += 1;
                *window = Window { after: restock.span.begun, before: restock.span.done };
            }
        }
    }
    for (restock, times) in history.restocks.iter().zip(times).filter(|(it, _)| !it.in_sql) {
        verdict.hold(S2, times > 0 || restock.span.done == NEVER, || format!("lost: {restock:?}"));
        verdict.hold(S3, times <= 1, || format!("booked {times} times: {restock:?}"));
    }
}

fn reads(history: &History, timelines: &[Timeline], verdict: &mut Verdict) {
    for read in &history.level_reads {
        let was = timelines[read.sku].ever(read.span, |level| level == read.level);
        let adds_up = read.available == read.level.available();
        verdict.hold(S5, was && adds_up, || format!("the level was never so during {read:?}"));
    }
    for (id, order) in history.orders.iter().enumerate() {
        for call in &order.calls {
            let Some(Answer::Short(short)) = &call.answer else { continue };
            let is_true = |&(sku, units): &(Sku, i32)| match short.iter().find(|it| it.0 == sku) {
                Some(&(_, left)) => {
                    left < units && timelines[sku].ever(call.span, |it| it.available() == left)
                }
                None => timelines[sku].ever(call.span, |level| level.available() >= units),
            };
            verdict.hold(S5, !short.is_empty() && order.lines.iter().all(is_true), || {
                format!("o{id} wanted {:?}, and was wrongly refused: {call:?}", order.lines)
            });
        }
    }
}

/// A level's balances, by when they can have been seen.
struct Timeline<'h> {
    movements: &'h [Movement],
    /// Narrowed by their neighbours', so that both ends are in order.
    windows: Vec<Window>,
    /// The units from SQL that are booked, up to and with each movement.
    booked: Vec<i64>,
    acknowledged_sql: Series,
}

impl<'h> Timeline<'h> {
    fn new(
        history: &'h History,
        sku: Sku,
        mut windows: Vec<Window>,
        verdict: &mut Verdict,
    ) -> Self {
        for n in 1..windows.len() {
            windows[n].after = windows[n].after.max(windows[n - 1].after);
        }
        for n in (1..windows.len()).rev() {
            windows[n - 1].before = windows[n - 1].before.min(windows[n].before);
        }
        let movements = &history.ledgers[sku].movements;
        let disorder = windows.iter().position(|window| window.after > window.before);
        verdict.hold(S5, disorder.is_none(), || {
            let movement = disorder.map(|n| movements[n]);
            format!("s{sku}: a write comes before one that was acknowledged first, at {movement:?}")
        });

        let (mut acknowledged_sql, mut most, mut total) = (Series::default(), 0, 0);
        for restock in history.restocks.iter().filter(|it| it.in_sql && it.sku == sku) {
            acknowledged_sql.push(restock.span.done, restock.units);
            most += i64::from(restock.units);
        }
        acknowledged_sql.sum();
        let booked = Vec::from_iter(movements.iter().map(|movement| {
            total +=
                i64::from(if movement.cause == Cause::Sql { movement.change.on_hand } else { 0 });
            total
        }));
        let least = acknowledged_sql.before(NEVER);
        verdict.hold(S7, (least..=most).contains(&total), || {
            format!("s{sku}: SQL added {least} to {most} units, and {total} are booked")
        });
        Self { movements, windows, booked, acknowledged_sql }
    }

    /// Whether the level was so at some moment of the attempt that was answered. That is only as
    /// many balances as there were requests in flight.
    fn ever(&self, span: Span, is_so: impl Fn(Level) -> bool) -> bool {
        let certain = self.windows.partition_point(|window| window.before < span.sent);
        let possible = self.windows.partition_point(|window| window.after <= span.done);
        let from_sql = self.acknowledged_sql.before(span.sent);
        (certain.saturating_sub(1)..possible).any(|n| {
            // A change in SQL shows at once, and is booked later, perhaps along with others.
            let (booked, balance) = (self.booked[n], self.movements[n].balance);
            let next = self.booked.get(n + 1).copied().unwrap_or(booked);
            (from_sql.max(booked)..=next).any(|seen| {
                is_so(Level { on_hand: balance.on_hand + (seen - booked) as i32, ..balance })
            })
        })
    }
}
