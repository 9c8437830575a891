//! The benchmarks of the product cache.

use std::cell::Cell;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use reqwest::Method;
use serde_json::{Value, json};
use sqlx::Executor;

use super::report::Report;
use super::report::Target::{self, AtLeast, AtMost};
use super::rig::Contender::Stockade;
use super::rig::{EMPTY, Load, MULTIPLEXED, POOLED, Rig, quantile};
use super::server::Server;
use stockade_lab::baselines::products::PRODUCT;

const COUNT: u32 = 100_000;
const POOLED_CACHE: &str = "Pooled Redis cache-aside";

/// Products `p-1` to `p-<count>`, of 1 kB each, named "old".
pub async fn seed(rig: &Rig<'_>, count: u32) -> Result<()> {
    let insert = format!(
        "INSERT INTO products (id, name, description) \
         SELECT CONCAT('p-', n), 'old', REPEAT('x', 880) FROM ({}) AS k WHERE n <= {count} ORDER BY 1",
        rig.million()
    );
    rig.seed(&insert).await
}

async fn seed_everyone(rig: &Rig<'_>) -> Result<()> {
    seed(rig, COUNT).await?;
    sqlx::query("INSERT INTO lab_products SELECT id, ? FROM products")
        .bind(&*PRODUCT)
        .execute(&rig.mysql)
        .await?;
    let entries: Vec<_> = (1..=COUNT).map(|n| (format!("lab:product:p-{n}"), &*PRODUCT)).collect();
    Ok(redis::cmd("MSET").arg(entries).exec_async(&mut rig.redis.clone()).await?)
}

pub async fn read(server: &Server, id: &str) -> Result<Value> {
    Ok(server
        .call(Method::GET, &format!("/v1/products/{id}"))
        .send()
        .await?
        .error_for_status()?
        .json()
        .await?)
}

pub async fn reads(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    seed_everyone(rig).await?;
    let load = Load { warm_products: COUNT, ..Load::of("product p 100000") };
    let [ours, pooled, multiplexed, empty] =
        rig.compare(load, [Stockade, POOLED, MULTIPLEXED, EMPTY]).await?;
    let work = "Reads, Zipf over 100,000 products";
    report.ratio(work, "/s", ours.rate, (POOLED_CACHE, pooled.rate), AtLeast(3.0));
    report.ratio(
        work,
        "/s",
        ours.rate,
        ("Multiplexed cache-aside", multiplexed.rate),
        AtLeast(1.5),
    );
    report.ratio(
        work,
        "/s",
        ours.rate,
        ("Handler returning the same bytes", empty.rate),
        AtLeast(0.8),
    );
    Ok(())
}

pub async fn with_writes(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    seed_everyone(rig).await?;
    let load = Load { warm_products: COUNT, ..Load::of("product_mix p 100000") };
    let [ours, pooled] = rig.compare(load, [Stockade, POOLED]).await?;
    report.ratio(
        "The same with 1% writes",
        "/s",
        ours.rate,
        (POOLED_CACHE, pooled.rate),
        AtLeast(2.0),
    );

    let server = rig.start(Stockade).await?;
    server.read_products(COUNT).await?;
    let counts = async || {
        let hits =
            server.metric(r#"layer="memory""#).await? + server.metric(r#"layer="redis""#).await?;
        anyhow::Ok([hits, server.metric("stockade_product_reads_total").await?])
    };
    let before = counts().await?;
    rig.run(&server, load, rig.options.seconds).await?;
    let after = counts().await?;
    report.value(
        "... hit rate",
        "%",
        100.0 * (after[0] - before[0]) / (after[1] - before[1]),
        AtLeast(95.0),
    );
    server.stop().await
}

pub async fn staleness(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    seed(rig, 1).await?;
    let (writer, other) = (rig.start(Stockade).await?, rig.start(Stockade).await?);
    let version =
        async |server| anyhow::Ok(read(server, "p-1").await?["version"].as_u64().unwrap_or(0));
    let (acknowledged, reads, stale) = (Cell::new(0), Cell::new(0), Cell::new(0));
    let readers = try_join_all((0..16).map(async |_| {
        while reads.replace(reads.get() + 1) < 1_000_000 {
            let newest = acknowledged.get();
            let behind = version(&writer).await? < newest;
            stale.set(stale.get() + u32::from(behind));
        }
        anyhow::Ok(())
    }));
    let writes = async {
        let mut stale_ms = Vec::new();
        while reads.get() < 1_000_000 {
            version(&other).await?;
            let write =
                writer.call(Method::PATCH, "/v1/products/p-1").json(&json!({"name": "new"}));
            let written: Value = write.send().await?.error_for_status()?.json().await?;
            acknowledged.set(written["version"].as_u64().unwrap_or(u64::MAX));
            // Until the start of the first read that is fresh.
            let (answered, mut asked) = (Instant::now(), Instant::now());
            while version(&other).await? < acknowledged.get() {
                asked = Instant::now();
            }
            stale_ms.push((asked - answered).as_secs_f64() * 1e3);
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        anyhow::Ok(stale_ms)
    };
    let (_, stale_ms) = tokio::try_join!(readers, writes)?;
    report.value(
        "Stale reads in 1,000,000 on the writing instance",
        "",
        stale.get().into(),
        AtMost(0.0),
    );
    report.value(
        "... stale on another instance, p99",
        " ms",
        quantile(stale_ms, 0.99),
        AtMost(10.0),
    );
    tokio::try_join!(writer.stop(), other.stop()).map(drop)
}

pub async fn cold_crowd(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    seed(rig, 1).await?;
    let servers = [rig.start(Stockade).await?, rig.start(Stockade).await?];
    // Opens the connections first, so that the reads really are concurrent.
    try_join_all((0..1000).map(|n| servers[n % 2].call(Method::GET, "/healthz").send())).await?;
    rig.mysql.execute("SET sql_log_bin = 0; TRUNCATE mysql.general_log; SET sql_log_bin = 1, GLOBAL log_output = 'TABLE', GLOBAL general_log = ON").await?;
    let crowd = try_join_all((0..1000).map(|n| read(&servers[n % 2], "p-1"))).await;
    rig.mysql.execute("SET GLOBAL general_log = OFF").await?;
    crowd?;
    let queries = rig
        .number("SELECT COUNT(*) FROM mysql.general_log WHERE argument LIKE '%FROM products%'")
        .await?;
    ensure!(queries > 0, "the log missed the query");
    report.value(
        "Queries for 1,000 reads of a cold product, two instances",
        "",
        queries as f64,
        AtMost(1.0),
    );
    try_join_all(servers.map(Server::stop)).await.map(drop)
}

pub async fn memory(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    seed(rig, 1_000_000).await?;
    let server = rig.start(Stockade).await?;
    server.read_products(1_000_000).await?;
    report.value(
        "Resident memory after reading 1,000,000 products (bound: 256 MB)",
        " MB",
        server.resident_mb().await?,
        AtMost(256.0),
    );
    report.value(
        "... Redis memory for each product",
        " bytes",
        (rig.redis_bytes().await? / 1e6).round(),
        Target::None,
    );
    server.stop().await?;
    // The audit that follows would spend a minute on what the other benchmarks cover.
    Ok(redis::cmd("FLUSHALL").exec_async(&mut rig.redis.clone()).await?)
}
