//! One benchmark's empty database and Redis, the contenders that it starts, and wrk.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use futures_util::{StreamExt, TryStreamExt};
use redis::aio::MultiplexedConnection;
use serde::Deserialize;
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, MySqlPool};
use tokio::process::{Child, Command};

use super::Options;
use crate::baselines::{Recipe, SCHEMA};

const KEY: &str = "bench-key-0123456789";
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/wrk/load.lua");

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Stockade,
    Baseline(Recipe),
}

pub const POOLED: Contender = Contender::Baseline(Recipe::Pooled);
pub const MULTIPLEXED: Contender = Contender::Baseline(Recipe::Multiplexed);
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
}

impl<'l> Load<'l> {
    pub fn of(work: &'l str) -> Self {
        Self { work, connections: 256, refused: false, books: [None; 2] }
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
    database_url: String,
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
        self.start_with(contender, &[]).await
    }

    pub async fn start_with(
        &self,
        contender: Contender,
        settings: &[(&str, &str)],
    ) -> anyhow::Result<Server> {
        let (program, arguments) = match contender {
            Contender::Stockade => ("stockade", vec!["serve".to_owned()]),
            Contender::Baseline(recipe) => {
                let name = recipe.to_possible_value().context("recipes have names")?;
                ("stockade-lab", vec!["baseline".to_owned(), name.get_name().to_owned()])
            }
        };
        let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut command = self.command(program)?;
        command
            .args(&arguments)
            .envs(settings.iter().copied())
            .env("STOCKADE_LISTEN", address.to_string());
        let mut process = command.stderr(Stdio::null()).spawn()?;
        let (http, url) =
            (reqwest::Client::builder().no_proxy().build()?, format!("http://{address}"));
        while http.get(format!("{url}/healthz")).send().await.is_err() {
            ensure!(process.try_wait()?.is_none(), "{program} did not start");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let name = arguments.get(1).map_or(program, String::as_str).to_owned();
        Ok(Server { contender, name, url, process, http })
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
            Contender::Stockade => load.books[0],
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
        // wrk leaves a request in flight on each connection, which may take effect too.
        let (mut earlier, mut after) = (before, booked().await?);
        while after != earlier {
            tokio::time::sleep(Duration::from_millis(300)).await;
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

pub struct Server {
    contender: Contender,
    name: String,
    url: String,
    process: Child,
    http: reqwest::Client,
}

impl Server {
    pub fn call(&self, method: reqwest::Method, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(KEY)
    }

    /// Sends `PUT`s of (path, body), many at once.
    pub async fn put_all(
        &self,
        calls: impl Iterator<Item = (String, String)>,
    ) -> anyhow::Result<()> {
        let put = async |(path, body): (String, String)| {
            self.call(reqwest::Method::PUT, &path)
                .body(body)
                .send()
                .await?
                .error_for_status()?
                .bytes()
                .await
                .map(drop)
        };
        Ok(futures_util::stream::iter(calls).map(Ok).try_for_each_concurrent(256, put).await?)
    }

    /// The sum of the samples whose lines contain `text`.
    pub async fn metric(&self, text: &str) -> anyhow::Result<f64> {
        let metrics = self.call(reqwest::Method::GET, "/metrics").send().await?.text().await?;
        let lines = metrics.lines().filter(|line| !line.starts_with('#') && line.contains(text));
        lines.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
    }

    pub async fn resident_mb(&self) -> anyhow::Result<f64> {
        let ps = Command::new("ps").args(["-o", "rss=", "-p", &self.pid()?]).output().await?;
        Ok(String::from_utf8(ps.stdout)?.trim().parse::<f64>()? * 1024.0 / 1e6)
    }

    pub async fn stop(mut self) -> anyhow::Result<()> {
        Command::new("sh").args(["-c", &format!("kill {}", self.pid()?)]).status().await?;
        ensure!(self.process.wait().await?.success(), "{} did not stop cleanly", self.name);
        Ok(())
    }

    fn pid(&self) -> anyhow::Result<String> {
        Ok(self.process.id().context("it has exited")?.to_string())
    }

    async fn wrk(&self, load: Load<'_>, seconds: u32) -> anyhow::Result<Run> {
        let output = Command::new("wrk")
            .args(["-t1", &format!("-c{}", load.connections), &format!("-d{seconds}s")])
            .args(["--timeout", "30s", "-s", SCRIPT, &self.url, "--"])
            .args(load.work.split(' '))
            .env("KEY", KEY)
            .kill_on_drop(true)
            .output()
            .await
            .context("can't run wrk")?;
        match String::from_utf8_lossy(&output.stdout).lines().last().map(serde_json::from_str) {
            Some(Ok(run)) => Ok(run),
            _ => bail!("wrk failed: {output:?}"),
        }
    }
}
