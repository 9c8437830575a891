//! `stockade audit`

use std::process::ExitCode;

use super::{progress_bar, with_service};
use crate::config::StoreConfig;
use crate::findings::Scope;
use crate::limits::AUDIT_SAMPLE;
use crate::value::Whole;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    stores: StoreConfig,

    /// Check this many of each kind of data, not everything
    #[arg(long)]
    sample: Option<Whole<1, AUDIT_SAMPLE>>,

    /// Also repair what can be derived again. The stock ledger is never rewritten
    #[arg(long)]
    repair: bool,
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let scope = Scope { sample: options.sample.map(Whole::get), repair: options.repair };
    let progress = progress_bar(0, "checked")?;
    let report = with_service(&options.stores, async |service| {
        Ok(service.auditor.run(scope, progress).await?)
    })
    .await?;
    println!("{}", serde_json::to_string_pretty(&report)?);
    Ok(ExitCode::from(u8::from(report.mismatch_count > 0)))
}
