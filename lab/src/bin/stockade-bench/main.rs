//! `./dev bench`: Stockade and the baselines take turns on the same servers, under wrk.

mod binlog;
mod counters;
mod frontends;
mod products;
mod report;
mod rig;
mod scale;
mod server;
mod shapes;
mod stock;

use clap::Parser;
use stockade_lab::baselines;

use self::report::Report;
use self::rig::Rig;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    /// Measure Stockade beside the baselines
    Bench(Options),
    /// Serve one baseline recipe
    Baseline(baselines::Options),
}

#[derive(clap::Args)]
pub struct Options {
    /// Run only the benchmarks whose names contain one of these
    names: Vec<String>,
    /// The length of each run
    #[arg(long, default_value_t = 2)]
    seconds: u32,
    /// Runs of each contender; their median is reported
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// The MySQL server, without a database. Its `stockade_bench` database is dropped
    #[arg(long)]
    mysql: String,
    /// The Redis server. It is wiped
    #[arg(long)]
    redis: String,
}

#[actix_web::main]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Bench(options) => run(options).await,
        Command::Baseline(options) => baselines::serve(options).await,
    }
}

async fn run(options: Options) -> anyhow::Result<()> {
    let mut report = Report::default();
    macro_rules! benchmarks {
        ($($area:ident::$name:ident),* $(,)?) => {$(
            let name = concat!(stringify!($area), "_", stringify!($name));
            if options.names.is_empty() || options.names.iter().any(|wanted| name.contains(wanted)) {
                eprintln!("{name}");
                let rig = Rig::new(&options).await?;
                $area::$name(&rig, &mut report).await?;
                rig.audit().await?;
            }
        )*};
    }
    benchmarks![
        stock::deductions,
        stock::holds,
        stock::checkouts,
        stock::spread,
        stock::sold_out,
        stock::reads,
        stock::one_connection,
        stock::memory,
        counters::increments,
        counters::likes,
        counters::reads,
        counters::cold_like,
        counters::spread,
        products::reads,
        products::with_writes,
        products::staleness,
        products::cold_crowd,
        products::memory,
        binlog::delay,
        binlog::bulk,
        binlog::cost,
        frontends::shoppers,
        frontends::streams,
        frontends::import,
        shapes::connections,
        shapes::instances,
        shapes::distant_stores,
        shapes::shop,
        scale::routes,
        scale::expiry,
    ];
    print!("{report}");
    Ok(())
}
