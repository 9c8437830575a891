//! `./dev drill`: clients work while faults strike, and then the promises are checked.
//!
//! ```text
//! rig -> load ----------------\
//!     -> faults, settle -> history -> check -> report
//! ```

mod check;
mod faults;
mod history;
mod load;
mod report;
mod rig;
mod settle;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use clap::{Parser, ValueEnum};
use stockade_lab::harness::Topology;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use self::faults::Kind;
use self::history::{Area, Fault, History};
use self::load::{Caller, Load};
use self::rig::Rig;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// About what a fault takes, with its settling. It sets the pace of the load.
const SECONDS_A_FAULT: f64 = 2.3;
/// Before the first fault, when every count must be exact.
const OPENING_CALM: Duration = Duration::from_secs(3);
/// After one fault in this many, the load goes on until its counts must be exact again.
const LULL_EVERY: usize = 20;
const LULL: Duration = Duration::from_secs(6);

/// Checks Stockade's promises under a mixed load and random faults, on servers of its own
#[derive(Parser)]
pub struct Options {
    /// Chooses the faults and each client's requests [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// The least number of operations. They are spread over the faults
    #[arg(long, default_value_t = 200_000, value_parser = clap::value_parser!(u64).range(1_000..))]
    operations: u64,
    /// How many faults strike, one at a time
    #[arg(long, default_value_t = 20)]
    faults: usize,
    /// Instances of the service
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(2..=8))]
    instances: u8,
    /// Of Redis
    #[arg(long, value_enum, default_value = "standalone")]
    topology: Topology,
    /// Only these kinds of fault, comma-separated
    #[arg(long, value_enum, value_delimiter = ',')]
    only: Vec<Kind>,
    /// Drill the usual Redis recipes in Stockade's place, to see the checker fail
    #[arg(long)]
    baseline: bool,
    /// The machine has other work, so a gap in service that is over its target doesn't fail the drill
    #[arg(long)]
    busy: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let run = |runtime: tokio::runtime::Runtime| {
        // Clients that are cut short still need it, to drop their connections.
        let _entered = runtime.enter();
        tokio::task::LocalSet::new().block_on(&runtime, run(&options))
    };
    runtime.map_err(anyhow::Error::from).and_then(run).unwrap_or_else(|error| {
        eprintln!("drill: {error:#}");
        ExitCode::from(2)
    })
}

async fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let seed = options.seed.unwrap_or_else(|| rand::random::<u32>().into());
    println!("Seed {seed}");
    // Dropping the drill kills its servers, which a signal's default action wouldn't.
    let mut terminate = signal(SignalKind::terminate())?;
    let history = tokio::select! {
        history = drill(options, seed) => history?,
        _ = terminate.recv() => anyhow::bail!("stopped"),
        _ = tokio::signal::ctrl_c() => anyhow::bail!("stopped"),
    };
    let verdict = check::all(&history);
    let in_time = report::print(&history, &verdict) || options.busy;
    Ok(ExitCode::from(u8::from(verdict.violations() > 0 || !in_time)))
}

async fn drill(options: &Options, seed: u64) -> anyhow::Result<History> {
    let kinds = kinds(options)?;
    let mut rig = Rig::start(options).await?;
    let addresses = rig.instances.iter().map(|instance| instance.address.clone()).collect();
    let seconds = OPENING_CALM.as_secs_f64() + options.faults as f64 * SECONDS_A_FAULT;
    let load = Load::new(addresses, options.baseline, options.operations as f64 / seconds);
    load::stock::open(&mut Caller::new(&load, Area::Stock, 0)).await;
    if !options.baseline {
        load::products::open(&mut Caller::new(&load, Area::Products, 0)).await;
    }

    let clients = load.start(seed, &rig.pool);
    sleep(OPENING_CALM).await;
    let plan = faults::plan(seed, &kinds, rig.instances.len());
    for (n, strike) in (1..=options.faults).zip(plan) {
        let struck = strike.run(&mut rig, &load).await;
        let healed = load.now();
        settle::service(&load, healed).await;
        let fault = Fault { kind: strike.kind, struck, healed, back: load.now() };
        load.history.borrow_mut().faults.push(fault);
        if n % LULL_EVERY == 0 {
            sleep(LULL).await;
        }
        settle::counts(&load).await;
        report::progress(n, fault, load.now(), &load.history.borrow());
    }
    while load.history.borrow().total_operations() < options.operations {
        sleep(Duration::from_millis(100)).await;
    }
    load.stopping.set(true);
    clients.join_all().await;
    settle::close(&load, &rig.pool).await?;
    Ok(load.history.take())
}

fn kinds(options: &Options) -> anyhow::Result<Vec<Kind>> {
    let Options { topology, only, baseline, .. } = options;
    ensure!(!baseline || *topology == Topology::Standalone, "--baseline needs a standalone Redis");
    for kind in only {
        ensure!(kind.is_possible_on(*topology), "{kind} needs a standalone Redis");
    }
    let kinds = if only.is_empty() { Kind::value_variants() } else { only };
    Ok(kinds.iter().copied().filter(|kind| kind.is_possible_on(*topology)).collect())
}
