//! Holds a history against the promises. It knows the API's documentation, and none of its code.
//!
//! A request takes effect at some time between its first attempt and its answer; one that was
//! doubted, at any time after its first attempt or never. Whatever some such timing explains passes.

mod answers;
mod counts;
mod ledger;
mod orders;
mod products;
#[cfg(test)]
mod tests;
mod time;

use std::collections::BTreeMap;

pub use self::time::{RECOVERY, SLOW, TIMEOUT};
use crate::history::History;

const EXAMPLES: usize = 3;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::VariantArray,
)]
pub enum Promise {
    S1,
    S2,
    S3,
    S4,
    S5,
    S6,
    S7,
    S10,
    C1,
    C2,
    C3,
    C4,
    P1,
    P2,
    P3,
}

#[derive(Default, Debug)]
pub struct Findings {
    pub checks: u64,
    pub violations: u64,
    pub examples: Vec<String>,
}

#[derive(Debug)]
pub struct Verdict(pub BTreeMap<Promise, Findings>);

impl Verdict {
    pub fn violations(&self) -> u64 {
        self.0.values().map(|findings| findings.violations).sum()
    }

    /// Notes one check, and returns `kept`.
    fn hold(&mut self, promise: Promise, kept: bool, otherwise: impl FnOnce() -> String) -> bool {
        let findings = self.0.entry(promise).or_default();
        findings.checks += 1;
        findings.violations += u64::from(!kept);
        if !kept && findings.examples.len() < EXAMPLES {
            findings.examples.push(otherwise());
        }
        kept
    }
}

pub fn all(history: &History) -> Verdict {
    let promises = <Promise as strum::VariantArray>::VARIANTS.iter();
    let mut verdict = Verdict(promises.map(|&promise| (promise, Findings::default())).collect());
    answers::check(history, &mut verdict);
    if !history.ledgers.is_empty() {
        ledger::check(history, &mut verdict);
    }
    counts::check(history, &mut verdict);
    products::check(history, &mut verdict);
    verdict
}
