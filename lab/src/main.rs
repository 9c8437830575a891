//! What Stockade is measured against, and the measuring. None of this is in the service.

mod baselines;
mod bench;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    /// Measure Stockade beside the baselines
    Bench(bench::Options),
    /// Serve one baseline recipe
    Baseline(baselines::Options),
}

#[actix_web::main]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Bench(options) => bench::run(options).await,
        Command::Baseline(options) => baselines::serve(options).await,
    }
}
