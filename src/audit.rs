//! The audit of every kind of data: on request, and by itself in the background.

use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use tokio::sync::Mutex;

use crate::catalog::Catalog;
use crate::counters::Counters;
use crate::findings::{Findings, Report, Scope};
use crate::stock::Stock;
use crate::store::Unavailable;
use crate::store::tasks::rest;
use crate::value::Time;

/// The audit's own scans may take this share of the time, however much data there is.
const REST_PER_WORK: u32 = 100;

/// Each audit holds connections and a snapshot, so they take turns.
#[derive(Clone)]
pub struct Auditor(Arc<Mutex<(Stock, Counters, Catalog)>>);

impl Auditor {
    pub fn new(stock: &Stock, counters: &Counters, catalog: &Catalog) -> Self {
        Self(Arc::new(Mutex::new((stock.clone(), counters.clone(), catalog.clone()))))
    }

    pub async fn run(&self, scope: Scope, progress: ProgressBar) -> Result<Report, Unavailable> {
        let (stock, counters, catalog) = &*self.0.lock().await;
        let findings = Findings::new(progress);
        stock.audit(scope, &findings).await?;
        counters.audit(scope, &findings).await?;
        catalog.audit(scope, &findings).await?;
        metrics::counter!("stockade_audits_total").increment(1);
        let report = findings.into_report();
        metrics::gauge!("stockade_last_audit_timestamp_seconds").set(Time::here().0 as f64 / 1e3);
        metrics::gauge!("stockade_last_audit_checked").set(report.checked as f64);
        metrics::gauge!("stockade_last_audit_mismatches").set(report.mismatch_count as f64);
        Ok(report)
    }

    pub async fn keep_auditing(self, pause: Duration) {
        tokio::time::sleep(pause).await;
        loop {
            let started = Instant::now();
            let scope = Scope { sample: Some(1_000), repair: true };
            let round = self.run(scope, ProgressBar::hidden()).await;
            rest("audit", round, pause.max(started.elapsed() * REST_PER_WORK)).await;
        }
    }
}
