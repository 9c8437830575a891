//! Each order's life in the history, against what its client asked and was told.

use super::Promise::{S2, S3, S4, S5, S6, S7};
use super::Verdict;
use super::ledger::Window;
use super::time::{SLOW, Troubles};
use crate::history::Status::{Cancelled, Confirmed, Expired, Fulfilled, Held, Released};
use crate::history::{
    Answer, Area, Ask, Cause, History, Level, Micros, NEVER, Order, OrderCall, SECOND, Sku, Status,
};

/// Between MySQL's clock and the drill's.
const SKEW: Micros = SECOND / 20;

/// A movement that names an order.
#[derive(Clone, Copy, Debug)]
struct Step {
    order: u32,
    sku: Sku,
    /// Its place among the level's movements.
    place: usize,
    status: Status,
    at: Micros,
}

/// Also fills in the windows of the orders' movements.
pub fn check(history: &History, windows: &mut [Vec<Window>], verdict: &mut Verdict) {
    let mut steps = Vec::new();
    for (sku, ledger) in history.ledgers.iter().enumerate() {
        for (place, movement) in ledger.movements.iter().enumerate() {
            if let Cause::Order(order, status) = movement.cause {
                steps.push(Step { order, sku, place, status, at: movement.at });
            }
        }
    }
    steps.sort_unstable_by_key(|step| (step.order, step.sku, step.place));
    // Redis has no part in expiry, so its faults are no excuse.
    let troubles = Troubles::new(history, (Area::Stock, SLOW), |it| {
        (!it.kind.is_of_redis()).then_some(it.back)
    });

    let mut rest = steps.as_slice();
    for (id, order) in (0..).zip(&history.orders) {
        let own = rest.iter().take_while(|step| step.order == id).count();
        let own = rest.split_off(..own).unwrap_or_default();
        let lines = Vec::from_iter(own.chunk_by(|a, b| a.sku == b.sku));
        let path = lines.first().copied().unwrap_or_default();
        let life = Life { id, order, path };
        if life.is_whole(&lines, verdict) && life.is_lawful(verdict) {
            life.check_answers(verdict);
            life.check_deadline(&troubles, history.closed, verdict);
            for n in 0..path.len() {
                let window = life.window(n, verdict);
                lines.iter().for_each(|line| windows[line[n].sku][line[n].place] = window);
            }
            lines.iter().for_each(|line| life.check_units(history, line, verdict));
        }
    }
    verdict.hold(S7, rest.is_empty(), || format!("nobody asked for {:?}", rest[0]));
}

#[derive(Debug)]
struct Life<'h> {
    id: u32,
    order: &'h Order,
    /// The movements of one of its lines.
    path: &'h [Step],
}

impl Life<'_> {
    fn describe(&self, what: &str) -> String {
        let path = Vec::from_iter(self.path.iter().map(|step| (step.status, step.at)));
        format!("o{} {what}: the history has {path:?} for {:?}", self.id, self.order)
    }

    fn is_whole(&self, lines: &[&[Step]], verdict: &mut Verdict) -> bool {
        let same = |line: &&[Step]| {
            self.order.lines.iter().any(|(sku, _)| *sku == line[0].sku)
                && line.iter().map(|it| it.status).eq(self.path.iter().map(|it| it.status))
        };
        let whole =
            lines.is_empty() || (lines.len() == self.order.lines.len() && lines.iter().all(same));
        verdict.hold(S4, whole, || self.describe("moved only some of its lines"))
    }

    fn is_lawful(&self, verdict: &mut Verdict) -> bool {
        let entries = self.path.iter().filter(|step| step.status == self.order.first).count();
        let lawful = self.path.first().is_none_or(|step| step.status == self.order.first)
            && self.path.array_windows().all(|[from, to]| {
                matches!(
                    (from.status, to.status),
                    (Held, Confirmed | Released | Expired)
                        | (Expired, Confirmed)
                        | (Confirmed, Fulfilled | Cancelled)
                )
            });
        verdict.hold(S3, entries <= 1, || self.describe("was taken twice"))
            && verdict.hold(S6, lawful, || self.describe("took a step that its status forbids"))
    }

    fn check_units(&self, history: &History, line: &[Step], verdict: &mut Verdict) {
        let units = self.order.lines.iter().find(|it| it.0 == line[0].sku).map_or(0, |it| it.1);
        let mut moved = Level::default();
        let right = line.iter().all(|step| {
            moved = moved.plus(history.ledgers[step.sku].movements[step.place].change, 1);
            let none = Level::default();
            moved
                == match step.status {
                    Held => Level { held: units, ..none },
                    Confirmed => Level { confirmed: units, ..none },
                    Fulfilled => Level { on_hand: -units, ..none },
                    Released | Cancelled | Expired => none,
                }
        });
        verdict.hold(S7, right, || self.describe("moved the wrong units"));
    }

    /// The place in the path of the status that an answer shows.
    fn shown(&self, call: &OrderCall) -> Option<usize> {
        let (Answer::Done(status) | Answer::Forbidden(status)) = call.answer.as_ref()? else {
            return None;
        };
        self.path.iter().position(|step| step.status == *status)
    }

    fn check_answers(&self, verdict: &mut Verdict) {
        for call in &self.order.calls {
            let earlier = self.order.calls.iter().filter(|it| it.span.done < call.span.sent);
            let known = earlier.filter_map(|earlier| self.shown(earlier)).max();
            let Some(answer) = &call.answer else { continue };
            if !matches!(answer, Answer::Short(_)) {
                let shown = self.shown(call);
                if verdict.hold(S2, shown.is_some(), || self.describe("was answered and lost")) {
                    verdict.hold(S5, shown >= known, || self.describe("went back in time"));
                }
            } else if call.ask == Ask::Place {
                verdict.hold(S3, known.is_none(), || self.describe("wasn't found by its retry"));
            }
            verdict.hold(S6, fits(call.ask, answer), || self.describe("got a wrong answer"));
        }
    }

    /// Step `n` comes after a request that can have caused it, and before any answer that shows it.
    fn window(&self, n: usize, verdict: &mut Verdict) -> Window {
        let shows = self.order.calls.iter().filter(|call| self.shown(call) >= Some(n));
        let before = shows.map(|call| call.span.done).min().unwrap_or(NEVER);
        let ask = match (n.checked_sub(1).map(|n| self.path[n].status), self.path[n].status) {
            (None, _) => Ask::Place,
            (_, Expired) => return Window { after: self.path[n].at - SKEW, before },
            (Some(Expired), _) => Ask::Reacquire,
            (_, Confirmed) => Ask::Confirm,
            (_, Released) => Ask::Release,
            (_, Cancelled) => Ask::Cancel,
            (_, Fulfilled | Held) => Ask::Fulfill,
        };
        let causes = self.order.calls.iter().filter(|call| {
            call.ask == ask && (call.span.doubted || matches!(call.answer, Some(Answer::Done(_))))
        });
        let after = causes.map(|call| call.span.begun).min();
        verdict.hold(S4, after.is_some(), || self.describe("was refused, and moved units"));
        Window { after: after.unwrap_or(Micros::MIN), before }
    }

    fn check_deadline(&self, troubles: &Troubles, closed: Micros, verdict: &mut Verdict) {
        let Some(held) = self.path.first().filter(|step| step.status == Held) else { return };
        let deadline = held.at + self.order.hold_seconds * SECOND;
        let due = troubles.calm_for(SECOND, deadline);
        let (timely, otherwise) = match self.path.get(1).map(|end| (end.status, end.at)) {
            Some((Expired, at)) if at < deadline => (false, "expired early"),
            Some((Expired, at)) => (at <= due, "expired late"),
            Some((_, at)) => (at < deadline, "outlived its deadline"),
            None => (closed <= due, "never expired"),
        };
        verdict.hold(S6, timely, || self.describe(otherwise));
    }
}

/// Whether api.md has this answer to the request, given that nothing else is asked meanwhile but
/// the same again, or a confirm beside a release.
fn fits(ask: Ask, answer: &Answer) -> bool {
    use Answer::{Done, Forbidden, Short};
    matches!(
        (ask, answer),
        (Ask::Look, Done(_))
            | (Ask::Place, Done(Held | Confirmed | Fulfilled) | Short(_))
            | (Ask::Place, Forbidden(Released | Cancelled | Expired))
            | (Ask::Confirm, Done(Confirmed) | Forbidden(Released | Expired))
            | (Ask::Reacquire, Done(Confirmed) | Short(_))
            | (Ask::Release, Done(Released | Expired) | Forbidden(Confirmed))
            | (Ask::Fulfill, Done(Fulfilled))
            | (Ask::Cancel, Done(Cancelled))
    )
}
