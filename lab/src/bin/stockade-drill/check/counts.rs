//! Likes and counters. A count must lie between the least and the most that the changes can add up
//! to, which is one number whenever none is in flight.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::Promise::{C1, C2, C3, C4};
use super::Verdict;
use super::time::{RECOVERY, SLOW, Series, Troubles};
use crate::history::{Act, Area, Count, CountCall, History, Micros, NEVER, SECOND};

/// The changes to one count. Each sum grows by a change's size when it is begun or acknowledged.
#[derive(Default)]
struct Changes {
    rises_begun: Series,
    rises_done: Series,
    falls_begun: Series,
    falls_done: Series,
}

impl Changes {
    fn push(&mut self, call: &CountCall, delta: i32) {
        let (begun, done) = match delta {
            0 => return,
            1.. => (&mut self.rises_begun, &mut self.rises_done),
            _ => (&mut self.falls_begun, &mut self.falls_done),
        };
        begun.push(call.span.begun, delta.abs());
        done.push(call.span.done, delta.abs());
    }

    /// With all that was acknowledged before `certain`, and any of what was begun by `possible`.
    fn range(&self, certain: Micros, possible: Micros) -> RangeInclusive<i64> {
        self.rises_done.before(certain) - self.falls_begun.by(possible)
            ..=self.rises_begun.by(possible) - self.falls_done.before(certain)
    }
}

pub fn check(history: &History, verdict: &mut Verdict) {
    let troubles = Troubles::new(history, (Area::Counts, SLOW), |fault| Some(fault.healed));
    let first_fault = history.faults.first().map_or(NEVER, |fault| fault.struck);
    let is_exact = |call: &CountCall| {
        call.span.sent >= history.closed
            || troubles.none_between(call.span.sent - RECOVERY, call.span.done)
    };

    let (mut changes, mut votes) = (HashMap::<Count, Changes>::new(), HashMap::new());
    let mut deltas = Vec::with_capacity(history.counts.len());
    for call in &history.counts {
        let delta = match call.act {
            Act::Add(delta) => delta,
            Act::Vote(user, liked) => {
                let before = votes.insert((call.count, user), liked).unwrap_or(false);
                i32::from(liked) - i32::from(before)
            }
            Act::Read(Some(user)) if is_exact(call) => {
                let last = votes.get(&(call.count, user)).copied().unwrap_or(false);
                let stands = call.shown.is_none_or(|shown| shown.liked == Some(last));
                verdict.hold(C1, stands, || format!("the last vote was {last}: {call:?}"));
                0
            }
            Act::Read(_) | Act::Repeat => 0,
        };
        changes.entry(call.count).or_default().push(call, delta);
        deltas.push(i64::from(delta));
    }
    for Changes { rises_begun, rises_done, falls_begun, falls_done } in changes.values_mut() {
        [rises_begun, rises_done, falls_begun, falls_done].into_iter().for_each(Series::sum);
    }

    for (call, own) in history.counts.iter().zip(deltas) {
        let (Some(shown), span, changes) = (call.shown, call.span, &changes[&call.count]) else {
            continue;
        };
        if let Count::Likes(_) = call.count {
            let least = shown.count.min(shown.stored.unwrap_or(0));
            verdict.hold(C1, least >= 0, || format!("a negative count: {call:?}"));
        }
        let mut within = |promise, count: i32, range: RangeInclusive<i64>| {
            verdict.hold(promise, range.contains(&count.into()), || {
                let how = if i64::from(count) < *range.start() { "short" } else { "over" };
                format!("{count} is {how}, and should be in {range:?}: {call:?}")
            });
        };
        if is_exact(call) {
            // A reply shows its own change.
            let (least, most) = changes.range(span.sent, span.done).into_inner();
            let promise = if span.done < first_fault { C2 } else { C4 };
            within(promise, shown.count, least + own.max(0)..=most + own.min(0));
        }
        if let Some(stored) = shown.stored {
            // Amid trouble MySQL may be behind, but can't have counted anything twice.
            let flushed = if is_exact(call) { span.sent - SECOND } else { Micros::MIN };
            within(C3, stored, changes.range(flushed, span.done));
        }
    }
}
