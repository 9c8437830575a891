//! What an audit is asked to do, and what it finds. Each kind of data adds its own part.

use indicatif::ProgressBar;
use parking_lot::Mutex;
use serde::Serialize;
use utoipa::ToSchema;

/// Mismatches that a report lists. The rest are only counted.
const LISTED: usize = 1_000;

#[derive(Clone, Copy)]
pub struct Scope {
    /// How many of each kind of data to check, or `None` for all.
    pub sample: Option<i64>,
    pub repair: bool,
}

#[derive(Clone, Default, Serialize, ToSchema)]
pub struct Report {
    pub checked: u64,
    /// Of those, how many could not be compared with Redis, because it was down or too far ahead.
    pub not_compared: u64,
    /// The first 1,000.
    pub mismatches: Vec<Mismatch>,
    pub mismatch_count: u64,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct Mismatch {
    /// Which two things disagree.
    pub kind: &'static str,
    pub subject: String,
    pub detail: String,
    pub repaired: bool,
}

pub struct Findings {
    report: Mutex<Report>,
    progress: ProgressBar,
}

impl Findings {
    pub fn new(progress: ProgressBar) -> Self {
        Self { report: Mutex::default(), progress }
    }

    /// Tells the progress bar how much more there is to check.
    pub fn expect(&self, count: i64) {
        self.progress.inc_length(count.unsigned_abs());
    }

    pub fn checked(&self, count: usize) {
        self.report.lock().checked += count as u64;
        self.progress.inc(count as u64);
    }

    pub fn unchecked(&self, count: usize) {
        self.report.lock().not_compared += count as u64;
    }

    pub fn mismatch(
        &self,
        kind: &'static str,
        subject: impl ToString,
        detail: String,
        repaired: bool,
    ) {
        metrics::counter!("stockade_audit_mismatches_total", "kind" => kind).increment(1);
        let mut report = self.report.lock();
        report.mismatch_count += 1;
        if report.mismatches.len() < LISTED {
            let subject = subject.to_string();
            tracing::warn!(kind, subject, detail, repaired, "audit mismatch");
            report.mismatches.push(Mismatch { kind, subject, detail, repaired });
        }
    }

    pub fn into_report(self) -> Report {
        self.progress.finish_and_clear();
        self.report.into_inner()
    }
}
