//! `stockade import stock`: checks a whole file against the levels, and only then applies it.

use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use backon::Retryable;
use futures_util::{StreamExt, stream};
use uuid::Uuid;

use super::sheet::{self, Columns, Row, Sheet, cell};
use super::{progress_bar, with_service};
use crate::config::StoreConfig;
use crate::limits::{BATCH_ROWS, IMPORT_BYTES};
use crate::stock::{Change, Edit, Guard, Level, LevelKey, Receipt, Request, Stock, Subject};
use crate::store::retries;

const ERRORS_SHOWN: usize = 100;
/// Transactions in flight, so that one is being prepared while another commits.
const AT_ONCE: usize = 2;

#[derive(clap::Subcommand)]
pub enum What {
    /// Set levels from a file with the columns sku, on_hand, and optionally location and expected_on_hand
    Stock(Options),
}

#[derive(clap::Args)]
pub struct Options {
    file: PathBuf,

    /// Check the file and say what would change, without changing it
    #[arg(long)]
    dry_run: bool,

    /// Let rows without expected_on_hand change existing levels, whatever has been sold since,
    /// overlook expected_version, and create levels that may be misspelt
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    columns: Columns,

    #[command(flatten)]
    stores: StoreConfig,
}

#[derive(Default)]
struct Plan {
    /// With their lines.
    edits: Vec<(u64, Edit)>,
    created: usize,
    unchanged: usize,
    /// Rows that weren't edited, of levels that have moved since the export.
    left_alone: usize,
    errors: Vec<(u64, String)>,
}

pub async fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let mut file = Vec::new();
    let read = std::fs::File::open(&options.file)
        .and_then(|open| open.take(IMPORT_BYTES + 1).read_to_end(&mut file));
    let bytes = read.with_context(|| format!("can't read {}", options.file.display()))?;
    ensure!(bytes as u64 <= IMPORT_BYTES, "the file is larger than {IMPORT_BYTES} bytes; split it");
    let Sheet { mut rows, errors, ignored_columns } = sheet::read(&file, &options.columns);
    drop(file);
    if !ignored_columns.is_empty() {
        eprintln!("ignored columns: {ignored_columns:?}");
    }
    // In key order, each transaction works on neighbouring rows.
    rows.sort_unstable_by(|a, b| a.level.cmp(&b.level));

    with_service(&options.stores, async |service| {
        let mut plan = Plan { errors, ..Plan::default() };
        let progress = progress_bar(rows.len(), "rows checked")?;
        for chunk in rows.chunks(BATCH_ROWS) {
            let levels = service
                .stock
                .levels
                .many(chunk.iter().map(|row| row.level.clone()).collect())
                .await?;
            let new =
                chunk.iter().zip(&levels).filter(|(_, level)| level.is_none() && !options.force);
            plan.errors.extend(look_alikes(&service.stock, new.map(|(row, _)| row), &rows).await?);
            chunk.iter().zip(levels).for_each(|(row, level)| plan.add(row, level, options.force));
            progress.inc(chunk.len() as u64);
        }
        progress.finish_and_clear();
        if !plan.errors.is_empty() {
            return Ok(report(plan.errors, "nothing was imported"));
        }
        let refused =
            if options.dry_run { Vec::new() } else { apply(&service.stock, &plan.edits).await? };
        if !refused.is_empty() {
            return Ok(report(refused, "all other lines were imported"));
        }
        println!("{}{plan}", if options.dry_run { "dry run, nothing was imported: " } else { "" });
        Ok(ExitCode::SUCCESS)
    })
    .await
}

/// Names are compared byte for byte, so one that is typed a little differently would become a new
/// level. Finds the `new` rows that are such a spelling of a level that `all` of them leave out.
async fn look_alikes<'r>(
    stock: &Stock,
    new: impl Iterator<Item = &'r Row>,
    all: &[Row],
) -> anyhow::Result<Vec<(u64, String)>> {
    let mut guesses = Vec::new();
    for row in new {
        let LevelKey { sku, location } = &row.level;
        let skus = cell::spellings(sku).map(|sku| LevelKey { sku, location: location.clone() });
        let locations =
            cell::spellings(location).map(|location| LevelKey { sku: sku.clone(), location });
        let left_out = |key: &LevelKey| all.binary_search_by(|row| row.level.cmp(key)).is_err();
        guesses.extend(skus.chain(locations).filter(left_out).map(|key| (row, key)));
    }
    let mut errors = Vec::new();
    for guesses in guesses.chunks(BATCH_ROWS) {
        let found = stock.levels.many(guesses.iter().map(|(_, key)| key.clone()).collect()).await?;
        for ((row, key), _) in guesses.iter().zip(found).filter(|(_, level)| level.is_some()) {
            let why = format!(
                "{} is new, and {key} is spelt almost the same; correct it, or use --force",
                row.level
            );
            errors.push((row.line, why));
        }
    }
    Ok(errors)
}

impl Plan {
    fn add(&mut self, row: &Row, level: Option<Level>, force: bool) {
        let Row { line, level: key, on_hand, expected, version } = row;
        let mut refuse = |why| self.errors.push((*line, why));
        let is_new = level.is_none();
        let has_moved = level
            .as_ref()
            .zip(*version)
            .is_some_and(|(level, exported)| level.on_hand_version() != exported);
        let guard = match (level.map(|level| level.figures.on_hand), *expected) {
            (Some(current), _) if current == *on_hand => return self.unchanged += 1,
            (Some(_), Some(expected)) if expected == *on_hand => return self.left_alone += 1,
            (Some(current), Some(expected)) if current != expected => {
                return refuse(format!(
                    "{key} has changed since this file was made: it has {current} on hand, and expected_on_hand is {expected}"
                ));
            }
            (Some(current), Some(_)) if has_moved && !force => {
                return refuse(format!(
                    "{key} has changed since this file was made, though it has {current} on hand again; export it again, or use --force"
                ));
            }
            (Some(_), Some(expected)) => Guard::OnHand(expected, version.filter(|_| !force)),
            (Some(_), None) if force => Guard::Force,
            (Some(current), None) => {
                return refuse(format!(
                    "{key} has {current} on hand; to change that, give expected_on_hand or use --force"
                ));
            }
            (None, Some(expected)) if (expected > 0 || version.is_some()) && !force => {
                return refuse(format!(
                    "there is no level for {key}, though expected_on_hand is {expected}; if a spreadsheet hasn't changed the name, use --force"
                ));
            }
            (None, _) => Guard::Absent,
        };
        self.created += usize::from(is_new);
        self.edits.push((
            *line,
            Edit { level: key.clone(), change: Change::Set { on_hand: *on_hand, guard } },
        ));
    }
}

impl std::fmt::Display for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { created, unchanged, left_alone, .. } = self;
        write!(
            f,
            "{created} created, {} changed, {unchanged} unchanged",
            self.edits.len() - created
        )?;
        match left_alone {
            0 => Ok(()),
            _ => write!(
                f,
                ", {left_alone} left alone (not edited in the file, and changed since its export)"
            ),
        }
    }
}

/// Returns the lines that were refused after all, because their levels moved after the check.
async fn apply(stock: &Stock, edits: &[(u64, Edit)]) -> anyhow::Result<Vec<(u64, String)>> {
    let progress = progress_bar(edits.len(), "levels set")?;
    let transactions = stream::iter(edits.chunks(BATCH_ROWS)).map(async |chunk| {
        // With a receipt, a retry after a lost answer can't set a level again over a newer sale.
        let receipt = Some(Receipt { id: Uuid::now_v7(), fingerprint: 0 });
        let submit = || {
            stock.submit(Request::Edits(
                chunk.iter().map(|(_, edit)| edit.clone()).collect(),
                receipt,
            ))
        };
        (chunk, submit.retry(retries()).await)
    });
    let (mut transactions, mut refused) = (transactions.buffered(AT_ONCE), Vec::new());
    while let Some((chunk, answer)) = transactions.next().await {
        let answer = answer.with_context(|| {
            format!("stopped after setting {} levels; import the file again", progress.position())
        })?;
        let Ok(Subject::Edits(results)) = answer.map(|done| done.subject) else {
            bail!("the ledger refused a whole batch")
        };
        for ((line, edit), _) in chunk.iter().zip(results).filter(|(_, result)| result.is_err()) {
            refused.push((
                *line,
                format!("{} changed during the import, and was left as it is", edit.level),
            ));
        }
        progress.inc(chunk.len() as u64);
    }
    progress.finish_and_clear();
    Ok(refused)
}

fn report(mut errors: Vec<(u64, String)>, outcome: &str) -> ExitCode {
    errors.sort();
    errors.iter().take(ERRORS_SHOWN).for_each(|(line, why)| eprintln!("line {line}: {why}"));
    eprintln!("{} {}; {outcome}", errors.len(), if errors.len() == 1 { "error" } else { "errors" });
    ExitCode::FAILURE
}
