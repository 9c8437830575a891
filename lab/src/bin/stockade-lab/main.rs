//! The lab: the usual recipes and Stockade, each against each race, on real Redis and MySQL.
//!
//! `plan` lists the cells, and `runner` gives each a `rig`, on which a script from `races` forces
//! its steps. That yields an `outcome` and a `timeline` for the `report`.

mod outcome;
mod plan;
mod races;
mod recipes;
mod report;
mod rig;
mod runner;
mod timeline;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, bail, ensure};
use clap::Parser;
use sqlx::{Connection, MySqlConnection};
use stockade_lab::harness::{MySqlServer, RedisServer};
use tokio::signal::unix::{SignalKind, signal};

use crate::outcome::Verdict;
use crate::rig::Subject;

/// Runs the usual recipes and Stockade against each race, on servers of its own.
/// Exits 1 if Stockade loses one.
#[derive(Parser)]
struct Options {
    /// Where to write the HTML report
    #[arg(long, default_value = ".dev/lab.html")]
    report: PathBuf,

    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Serves one recipe, for the lab itself
    #[command(hide = true)]
    Serve(recipes::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    if let Some(Command::Serve(recipe)) = options.command {
        return recipes::serve(recipe).await;
    }
    // Leaving by this door stops the servers.
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        finished = lab(&options.report) => finished,
        _ = terminate.recv() => bail!("stopped"),
        _ = tokio::signal::ctrl_c() => bail!("stopped"),
    }
}

async fn lab(path: &Path) -> anyhow::Result<()> {
    let path = std::path::absolute(path)?;
    let unwritable = || format!("can't write {}", path.display());
    path.parent().map(std::fs::create_dir_all).transpose().with_context(unwritable)?;

    let (began, mysql) = (Instant::now(), MySqlServer::start().await);
    let servers = versions(&mysql).await?;
    eprintln!("Running the races on {servers}");
    let results = runner::run_all(&mysql.url()).await?;

    print!("{}", report::Markdown(&results));
    let page = report::Page { results: &results, servers: &servers, took: began.elapsed() };
    std::fs::write(&path, page.to_string()).with_context(unwritable)?;
    println!("The timelines are in {}", path.display());

    let mut ours = results
        .iter()
        .flat_map(|results| &results.cells)
        .filter(|cell| cell.row.of == Subject::Stockade);
    ensure!(ours.all(|cell| cell.outcome.verdict() != Verdict::Lost), "Stockade lost a race");
    Ok(())
}

async fn versions(mysql: &MySqlServer) -> anyhow::Result<String> {
    let mut connection = MySqlConnection::connect(&mysql.url()).await?;
    let mysql: String = sqlx::query_scalar("SELECT VERSION()").fetch_one(&mut connection).await?;
    let flavour = if mysql.contains("MariaDB") { "MariaDB" } else { "MySQL" };
    let redis: redis::InfoDict = RedisServer::start().await.run(&["INFO", "server"]).await;
    let redis: String = redis.get("redis_version").context("Redis gave no version")?;
    Ok(format!("{flavour} {} and Redis {redis}", mysql.split('-').next().unwrap_or_default()))
}
