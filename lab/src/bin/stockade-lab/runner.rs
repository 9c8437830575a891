//! Runs every cell of the plan, several at a time.

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::oneshot;

use crate::outcome::Outcome;
use crate::plan::{Heading, TABLES, Table};
use crate::races::Race;
use crate::rig::{Rig, Subject};
use crate::timeline::Event;

/// Races mostly wait, so more of them run at once than there are cores.
const AT_ONCE: usize = 16;
/// At forcing a race. One that was measured is never run again, whatever it showed.
const ATTEMPTS: usize = 4;

pub struct Cell {
    pub row: &'static Heading<Subject>,
    pub column: &'static Heading<Race>,
    pub outcome: Outcome,
    pub events: Vec<Event>,
}

pub struct Results {
    pub table: &'static Table,
    /// Row after row.
    pub cells: Vec<Cell>,
}

impl Results {
    pub fn rows(&self) -> impl Iterator<Item = &[Cell]> {
        self.cells.chunks(self.table.columns.len())
    }
}

pub async fn run_all(mysql_url: &str) -> anyhow::Result<Vec<Results>> {
    let planned = TABLES.iter().flat_map(|table| {
        table.rows.iter().flat_map(|row| table.columns.iter().map(move |column| (row, column)))
    });
    let running = stream::iter(planned.enumerate()).map(async |(place, (row, column))| {
        anyhow::Ok((place, run_cell(mysql_url, row, column).await?))
    });
    let mut cells: Vec<_> = running.buffer_unordered(AT_ONCE).try_collect().await?;
    cells.sort_by_key(|(place, _)| *place);

    let mut cells = cells.into_iter().map(|(_, cell)| cell);
    let results = TABLES.iter().map(|table| Results {
        table,
        cells: cells.by_ref().take(table.rows.len() * table.columns.len()).collect(),
    });
    Ok(results.collect())
}

async fn run_cell(
    mysql_url: &str,
    row: &'static Heading<Subject>,
    column: &'static Heading<Race>,
) -> anyhow::Result<Cell> {
    let name = format!("{} against \"{}\"", row.name, column.name);
    for attempts_left in (0..ATTEMPTS).rev() {
        match attempt(mysql_url.to_owned(), row.of, column.of).await {
            Ok((outcome, events)) => return Ok(Cell { row, column, outcome, events }),
            Err(error) if attempts_left > 0 => eprintln!("{name} is set up again: {error:#}"),
            Err(error) => return Err(error).context(name),
        }
    }
    unreachable!("the last attempt returns")
}

/// On a runtime of its own, whose end closes the race's proxies and stops its processes.
async fn attempt(
    mysql_url: String,
    subject: Subject,
    race: Race,
) -> anyhow::Result<(Outcome, Vec<Event>)> {
    let (_wanted, unwanted) = oneshot::channel::<()>();
    let measure = async move || {
        let mut rig = Rig::new(&mysql_url, subject).await?;
        Ok((race.run(&mut rig).await?, rig.timeline.finish()))
    };
    let thread = tokio::task::spawn_blocking(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            tokio::select! {
                measured = measure() => measured,
                _ = unwanted => anyhow::bail!("the lab is stopping"),
            }
        })
    });
    thread.await?
}
