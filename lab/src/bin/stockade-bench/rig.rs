//! One benchmark's empty database and Redis, the contenders that it starts, and wrk.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use redis::aio::MultiplexedConnection;
use serde::Deserialize;
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, MySqlPool};
use tokio::process::Command;

use super::Options;
use super::server::{KEY, Server, TOKEN_SECRET};
use stockade_lab::baselines::{Recipe, SCHEMA};

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Stockade,
    WithoutBinlog,
    Baseline(Recipe),
}

pub const POOLED: Contender = Contender::Baseline(Recipe::Pooled);
pub const MULTIPLEXED: Contender = Contender::Baseline(Recipe::Multiplexed);
pub const FLOOR: Contender = Contender::Baseline(Recipe::Floor);
pub const EMPTY: Contender = Contender::Baseline(Recipe::Empty);

#[derive(Clone, Copy)]
pub struct Load<'l> {
    /// The wrk script's arguments.
    pub work: &'l str,
    pub connections: u32,
    /// Whether every request should be refused, rather than none.
    pub refused: bool,
    /// Queries that count the wins that MySQL has: Stockade's, and the baselines'.
    pub books: [Option<&'l str>; 2],
    /// How many products Stockade reads first, since a new process has none in memory.
    pub warm_products: u32,
    /// A file of shopper tokens.
    pub tokens: &'l str,
}

impl<'l> Load<'l> {
    pub fn of(work: &'l str) -> Self {
        Self {
            work,
            connections: 256,
            refused: false,
            books: [None; 2],
            warm_products: 0,
            tokens: "",
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
pub struct Run {
    pub wins: u64,
    pub refusals: u64,
    failures: u64,
    pub seconds: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

impl Run {
    pub fn rate(&self) -> f64 {
        (self.wins + self.refusals) as f64 / self.seconds
    }
}

/// The medians of a contender's runs.
#[derive(Clone, Copy)]
pub struct Medians {
    pub rate: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

pub fn quantile(mut samples: Vec<f64>, share: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() as f64 * share) as usize]
}

pub struct Rig<'o> {
    pub options: &'o Options,
    pub mysql: MySqlPool,
    pub redis: MultiplexedConnection,
    pub database_url: String,
}

impl<'o> Rig<'o> {
    pub async fn new(options: &'o Options) -> anyhow::Result<Self> {
        let mut server = MySqlConnection::connect(&options.mysql).await?;
        server
            .execute("DROP DATABASE IF EXISTS stockade_bench; CREATE DATABASE stockade_bench")
            .await?;
        let database_url = format!("{}/stockade_bench?ssl-mode=disabled", options.mysql);
        let patient = redis::AsyncConnectionConfig::new().set_response_timeout(None);
        let mut redis = redis::Client::open(&*options.redis)?
            .get_multiplexed_async_connection_with_config(&patient)
            .await?;
        redis::cmd("FLUSHALL").exec_async(&mut redis).await?;

        let rig =
            Self { options, mysql: MySqlPool::connect(&database_url).await?, redis, database_url };
        rig.mysql.execute(SCHEMA).await?;
        ensure!(rig.command("stockade")?.arg("migrate").status().await?.success(), "can't migrate");
        Ok(rig)
    }

    pub fn command(&self, program: &str) -> anyhow::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?.with_file_name(program));
        command
            .env("STOCKADE_DATABASE_URL", &self.database_url)
            .env("STOCKADE_REDIS_URL", &self.options.redis)
            .env("STOCKADE_API_KEYS", KEY)
            .env("STOCKADE_TOKEN_SECRET", TOKEN_SECRET)
            .kill_on_drop(true);
        Ok(command)
    }

    pub async fn audit(&self) -> anyhow::Result<()> {
        let audit = self.command("stockade")?.arg("audit").output().await?;
        ensure!(audit.status.success(), "the audit failed: {audit:?}");
        Ok(())
    }

    pub async fn number(&self, query: &str) -> anyhow::Result<u64> {
        let query = AssertSqlSafe(format!("SELECT CAST(COALESCE(({query}), 0) AS UNSIGNED)"));
        Ok(sqlx::query_scalar(query).fetch_one(&self.mysql).await?)
    }

    /// The sum of some of MySQL's own status counters.
    pub async fn status(&self, names: &[&str]) -> anyhow::Result<f64> {
        let all: Vec<(String, String)> =
            sqlx::query_as("SHOW GLOBAL STATUS").fetch_all(&self.mysql).await?;
        let named = all.iter().filter(|(name, _)| names.contains(&name.as_str()));
        named.map(|(_, value)| Ok(value.parse::<f64>()?)).sum()
    }

    /// A query whose column `n` counts from 1 to 1,000,000.
    pub fn million(&self) -> &'static str {
        "WITH RECURSIVE k(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM k WHERE n < 999) \
         SELECT a.n * 1000 + b.n + 1 AS n FROM k AS a, k AS b"
    }

    /// The bytes that Redis has in use.
    pub async fn redis_bytes(&self) -> anyhow::Result<f64> {
        let info: redis::InfoDict =
            redis::cmd("INFO").arg("memory").query_async(&mut self.redis.clone()).await?;
        info.get("used_memory").context("INFO has no used_memory")
    }

    pub async fn start(&self, contender: Contender) -> anyhow::Result<Server> {
        let (program, arguments, name) = match contender {
            Contender::Stockade => ("stockade", ["serve", "--binlog=on"], "stockade"),
            Contender::WithoutBinlog => ("stockade", ["serve", "--binlog=off"], "no binlog"),
            Contender::Baseline(recipe) => {
                ("stockade-bench", ["baseline", recipe.into()], recipe.into())
            }
        };
        Server::start(contender, name, self.command(program)?.args(arguments)).await
    }

    /// Stockade, with some of its settings changed.
    pub async fn start_with(&self, settings: &[(&str, &str)]) -> anyhow::Result<Server> {
        let mut command = self.command("stockade")?;
        Server::start(
            Contender::Stockade,
            "stockade",
            command.arg("serve").envs(settings.iter().copied()),
        )
        .await
    }

    /// Runs statements that set a scene, which the binlog needn't carry.
    pub async fn seed(&self, statements: &str) -> anyhow::Result<()> {
        let unlogged = format!("SET sql_log_bin = 0; {statements}; SET sql_log_bin = 1");
        Ok(self.mysql.execute(AssertSqlSafe(unlogged)).await.map(drop)?)
    }

    /// The medians of some figures over the rounds.
    pub async fn medians<const N: usize>(
        &self,
        mut round: impl AsyncFnMut() -> anyhow::Result<[f64; N]>,
    ) -> anyhow::Result<[f64; N]> {
        let mut rounds = Vec::new();
        for _ in 0..self.options.rounds {
            rounds.push(round().await?);
        }
        Ok(std::array::from_fn(|n| {
            quantile(rounds.iter().map(|figures| figures[n]).collect(), 0.5)
        }))
    }

    /// Runs the contenders in turn, round after round. Only one is alive at a time, so each pays
    /// for its own background work and nobody else's.
    pub async fn compare<const N: usize>(
        &self,
        load: Load<'_>,
        contenders: [Contender; N],
    ) -> anyhow::Result<[Medians; N]> {
        let mut runs = [const { Vec::new() }; N];
        for _ in 0..self.options.rounds {
            for (runs, contender) in runs.iter_mut().zip(contenders) {
                let server = self.start(contender).await?;
                runs.push(self.measure(&server, load).await?);
                server.stop().await?;
            }
        }
        Ok(runs.map(|runs: Vec<Run>| {
            let median = |figure: fn(&Run) -> f64| quantile(runs.iter().map(figure).collect(), 0.5);
            Medians {
                rate: median(Run::rate),
                p50_ms: median(|run| run.p50_ms),
                p99_ms: median(|run| run.p99_ms),
            }
        }))
    }

    pub async fn measure(&self, server: &Server, load: Load<'_>) -> anyhow::Result<Run> {
        if server.contender == Contender::Stockade {
            server.read_products(load.warm_products).await?;
        }
        self.run(server, load, 1).await.context("warming up")?;
        let run = self.run(server, load, self.options.seconds).await?;
        eprintln!(
            "  {:<12}{:>8.0}/s  {} wins, {} refusals, p50 {:.2} ms, p99 {:.2} ms",
            server.name,
            run.rate(),
            run.wins,
            run.refusals,
            run.p50_ms,
            run.p99_ms
        );
        Ok(run)
    }

    /// One run of wrk. The clock stops when MySQL has every win, and the books are then checked.
    pub async fn run(&self, server: &Server, load: Load<'_>, seconds: u32) -> anyhow::Result<Run> {
        let books = match server.contender {
            Contender::Stockade | Contender::WithoutBinlog => load.books[0],
            EMPTY => None,
            Contender::Baseline(_) => load.books[1],
        };
        let booked = async || self.number(books.unwrap_or("0")).await;
        let before = booked().await?;

        let mut run = server.wrk(load, seconds).await?;
        let strays = run.failures + if load.refused { run.wins } else { run.refusals };
        ensure!(strays == 0, "{}: {strays} requests failed or had the wrong outcome", server.name);
        if books.is_none() {
            return Ok(run);
        }

        let (ended, mut drain) = (Instant::now(), Duration::ZERO);
        while booked().await? - before < run.wins {
            ensure!(
                drain.as_secs() < 120,
                "{}: acknowledged writes never reached MySQL",
                server.name
            );
            tokio::time::sleep(Duration::from_millis(5)).await;
            drain = ended.elapsed();
        }
        run.seconds += drain.as_secs_f64();
        // wrk leaves a request in flight on each connection, which may take effect too. One that
        // waits for a stalled disk must not count towards the next run.
        let open = "SELECT COUNT(*) FROM information_schema.innodb_trx WHERE trx_weight > 0";
        let (mut earlier, mut after, mut writers) = (before, booked().await?, 0);
        while after != earlier || writers > 0 {
            tokio::time::sleep(Duration::from_millis(300)).await;
            writers = self.number(open).await?;
            (earlier, after) = (after, booked().await?);
        }
        let extra = after - before - run.wins;
        ensure!(
            extra <= load.connections.into(),
            "{}: MySQL has {extra} writes too many",
            server.name
        );
        Ok(run)
    }
}
