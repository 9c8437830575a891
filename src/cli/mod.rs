//! The `stockade` command.

mod audit;
mod demo;
mod export;
mod import;
mod sheet;
mod token;

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Context;
use clap::error::{ContextKind, ErrorKind};
use clap::{Parser, Subcommand, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use secrecy::ExposeSecret;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use crate::config::{DatabaseConfig, ServeConfig, StoreConfig};
use crate::service::Service;
use crate::store::mysql::{MySql, OldSchema};
use crate::{api, server};

/// The exit status of a command that could not do its job. 1 is for faults that it found.
const FAILED: u8 = 2;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// off, error, warn, info or debug
    #[arg(long, env = "STOCKADE_LOG", default_value = "info", global = true)]
    log: LevelFilter,

    /// [default: text on a terminal, else json]
    #[arg(long, env = "STOCKADE_LOG_FORMAT", global = true)]
    log_format: Option<LogFormat>,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
enum Command {
    /// Apply pending migrations, and serve HTTP
    Serve(ServeConfig),
    /// Apply pending migrations, for deployments whose service account may not
    Migrate(DatabaseConfig),
    /// Check the books; exits 1 on a mismatch
    Audit(audit::Options),
    /// Print a shopper token
    Token(token::Options),
    /// Set levels from a CSV file; exits 1 if any line is not applied
    #[command(subcommand)]
    Import(import::What),
    /// Write levels as CSV
    #[command(subcommand)]
    Export(export::What),
    /// Load the small shop that the examples in Swagger UI use
    Demo(StoreConfig),
    /// Print the OpenAPI document
    Openapi,
}

pub fn main() -> ExitCode {
    let result = Cli::try_parse().map_err(explain).and_then(|cli| {
        start_logging(&cli);
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(run(cli.command))
    });
    result.unwrap_or_else(|error| {
        eprintln!("stockade: {error:#}");
        ExitCode::from(FAILED)
    })
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve(config) => server::run(&config).await?,
        Command::Migrate(config) => {
            MySql::open(config.database_url.expose_secret(), OldSchema::Upgrade)
                .await
                .context("STOCKADE_DATABASE_URL")?;
        }
        Command::Audit(options) => return audit::run(options).await,
        Command::Token(options) => token::run(&options)?,
        Command::Import(import::What::Stock(options)) => return import::run(&options).await,
        Command::Export(export::What::Stock(options)) => export::run(&options).await?,
        Command::Demo(config) => with_service(&config, demo::load).await?,
        Command::Openapi => println!("{}", api::document().to_pretty_json()?),
    }
    Ok(ExitCode::SUCCESS)
}

async fn with_service<T>(
    config: &StoreConfig,
    work: impl AsyncFnOnce(&Service) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let service = Service::open(config, None, OldSchema::Refuse).await?;
    let result = work(&service).await;
    service.close().await;
    result
}

/// Drawn only on a terminal.
fn progress_bar(length: usize, done: &str) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template(&format!(
        "{{wide_bar}} {{human_pos}} of {{human_len}} {done}"
    ))?;
    Ok(ProgressBar::new(length as u64).with_style(style))
}

/// Puts a wrong or missing setting in one line that names its variable as well as its flag.
fn explain(error: clap::Error) -> anyhow::Error {
    let about_a_setting = matches!(
        error.kind(),
        ErrorKind::MissingRequiredArgument | ErrorKind::ValueValidation | ErrorKind::InvalidValue
    );
    let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    let name = flag.as_ref().and_then(|flag| flag.strip_prefix("--")?.split(' ').next());
    let Some(name) = name.filter(|_| about_a_setting) else { error.exit() };

    let text = error.to_string();
    let paragraph = text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
    let message = paragraph.map(str::trim).collect::<Vec<_>>().join(" ");
    let commands = <Cli as clap::CommandFactory>::command();
    let nested = commands.get_subcommands().flat_map(clap::Command::get_subcommands);
    let all = commands.get_subcommands().chain(nested).chain([&commands]);
    let mut settings = all.flat_map(clap::Command::get_arguments);
    match settings.find(|arg| arg.get_long() == Some(name)).and_then(clap::Arg::get_env) {
        Some(variable) => anyhow::anyhow!("{}: {message}", variable.display()),
        None => anyhow::anyhow!(message),
    }
}

fn start_logging(cli: &Cli) {
    let terminal = std::io::stderr().is_terminal();
    let lines = fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines =
        match cli.log_format.unwrap_or(if terminal { LogFormat::Text } else { LogFormat::Json }) {
            LogFormat::Text => lines.with_ansi(terminal).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
    // Below errors, libraries log statements and addresses, which may hold secrets.
    let filter = Targets::new()
        .with_default(cli.log.min(LevelFilter::ERROR))
        .with_target("stockade", cli.log);
    tracing_subscriber::registry().with(lines).with(filter).init();
}
