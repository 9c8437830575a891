//! Small histories, each of which breaks one promise, beside a close one that breaks none.
//! Times are in milliseconds.

mod counts;
mod products;
mod stock;

use super::Promise;
use crate::faults::Kind;
use crate::history::{Area, Fault, History, NEVER, Setback, Span};

fn empty() -> History {
    History { closed: NEVER, ..History::default() }
}

fn span(sent: i64, done: i64) -> Span {
    Span { begun: sent * 1000, sent: sent * 1000, done: done * 1000, doubted: false }
}

fn fault(kind: Kind, struck: i64, healed: i64) -> Fault {
    Fault { kind, struck: struck * 1000, healed: healed * 1000, back: healed * 1000 }
}

fn setback(area: Area, sent: i64, done: i64, status: u16) -> Setback {
    Setback { area, sent: sent * 1000, done: done * 1000, status: Some(status) }
}

#[track_caller]
fn assert_breaks(history: &History, promises: &[Promise]) {
    let verdict = super::all(history);
    let broken = verdict.0.iter().filter(|(_, findings)| findings.violations > 0);
    assert_eq!(Vec::from_iter(broken.map(|(promise, _)| *promise)), promises, "{verdict:#?}");
}
