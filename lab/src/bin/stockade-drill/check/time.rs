//! Looking things up by time, and the stretches in which a promised delay can be held to.
//!
//! A delay such as "within 1 s" is promised of a machine that keeps up. So it counts only while no
//! fault is on and no request is slow, and a busy machine makes for fewer checks, not false alarms.

use crate::history::{Area, Fault, History, Micros, SECOND};

/// An attempt that takes longer shows a stall. It is less than the service gives Redis, so a reply
/// that is late enough to count there as a fault counts as one here.
pub const SLOW: Micros = SECOND * 2 / 5;
/// When a client gives up an attempt.
pub const TIMEOUT: Micros = 2 * SECOND;
/// What the promises allow after a fault.
pub const RECOVERY: Micros = 5 * SECOND;

/// Values at times, folded in the order of time: a running sum or maximum.
#[derive(Default)]
pub struct Series(Vec<(Micros, i64)>);

impl Series {
    pub fn push(&mut self, time: Micros, value: impl Into<i64>) {
        self.0.push((time, value.into()));
    }

    pub fn fold(&mut self, fold: fn(i64, i64) -> i64) {
        self.0.sort_unstable();
        let mut folded = 0;
        for (_, value) in &mut self.0 {
            folded = fold(folded, *value);
            *value = folded;
        }
    }

    pub fn sum(&mut self) {
        self.fold(|sum, value| sum + value);
    }

    pub fn before(&self, time: Micros) -> i64 {
        self.0[..self.0.partition_point(|point| point.0 < time)].last().map_or(0, |point| point.1)
    }

    /// Up to the time and at it, since two events in one microsecond may be in either order.
    pub fn by(&self, time: Micros) -> i64 {
        self.before(time.saturating_add(1))
    }
}

/// Stretches of time, in order and apart.
pub struct Troubles(Vec<(Micros, Micros)>);

impl Troubles {
    /// Each fault until the time that `end` gives it, and the area's attempts that took `slow`.
    pub fn new(
        history: &History,
        (area, slow): (Area, Micros),
        end: impl Fn(&Fault) -> Option<Micros>,
    ) -> Self {
        let faults = history.faults.iter().filter_map(|fault| Some((fault.struck, end(fault)?)));
        let stalls =
            history.setbacks.iter().filter(|it| it.area == area && it.done - it.sent >= slow);
        let mut all = Vec::from_iter(faults.chain(stalls.map(|stall| (stall.sent, stall.done))));
        all.sort_unstable();
        all.dedup_by(|next, kept| {
            let overlaps = next.0 <= kept.1;
            if overlaps {
                kept.1 = kept.1.max(next.1);
            }
            overlaps
        });
        Self(all)
    }

    pub fn none_between(&self, from: Micros, to: Micros) -> bool {
        self.ending_after(from).first().is_none_or(|trouble| trouble.0 > to)
    }

    /// The end of the first stretch of this length, from `from` on, that is free of trouble.
    pub fn calm_for(&self, length: Micros, mut from: Micros) -> Micros {
        for &(start, end) in self.ending_after(from) {
            if start > from + length {
                break;
            }
            from = end;
        }
        from + length
    }

    fn ending_after(&self, time: Micros) -> &[(Micros, Micros)] {
        &self.0[self.0.partition_point(|trouble| trouble.1 < time)..]
    }
}
