//! The benchmarks of the binlog reader.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::products::{read, seed};
use super::report::Report;
use super::report::Target::{self, AtLeast, AtMost};
use super::rig::Contender::{Stockade, WithoutBinlog};
use super::rig::{Load, Rig, quantile};
use super::server::Server;
use super::stock;

/// Milliseconds from an UPDATE's commit to the end of the first read that shows it in `id`.
async fn update(rig: &Rig<'_>, server: &Server, statement: &'static str, id: &str) -> Result<f64> {
    let name = rand::random::<u64>().to_string();
    sqlx::query(statement).bind(&name).execute(&rig.mysql).await?;
    let committed = Instant::now();
    while read(server, id).await?["name"] != name {
        ensure!(committed.elapsed().as_secs() < 30, "the change never arrived");
    }
    Ok(committed.elapsed().as_secs_f64() * 1e3)
}

async fn delays_ms(rig: &Rig<'_>, server: &Server, seconds: u32) -> Result<Vec<f64>> {
    let (started, mut delays) = (Instant::now(), Vec::new());
    while started.elapsed().as_secs() < seconds.into() {
        // The old row has to be cached, past the last change's second invalidation.
        tokio::time::sleep(Duration::from_millis(5)).await;
        read(server, "p-1").await?;
        delays.push(
            update(rig, server, "UPDATE products SET name = ? WHERE id = 'p-1'", "p-1").await?,
        );
    }
    Ok(delays)
}

pub async fn delay(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    seed(rig, 1).await?;
    stock::hot(rig).await?;
    let (server, seconds) = (rig.start(Stockade).await?, 2 * rig.options.seconds);
    let quiet = delays_ms(rig, &server, seconds).await?;
    report.value(
        "UPDATE in SQL to the first fresh read, p50",
        " ms",
        quantile(quiet.clone(), 0.5),
        AtMost(3.0),
    );
    report.value("... p99", " ms", quantile(quiet, 0.99), AtMost(10.0));
    let (_, busy) = tokio::try_join!(
        rig.run(&server, Load::of("deduct hot"), seconds),
        delays_ms(rig, &server, seconds)
    )?;
    report.value("... p99 during a hot-SKU sale", " ms", quantile(busy, 0.99), AtMost(100.0));
    server.stop().await
}

pub async fn bulk(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    seed(rig, 200_000).await?;
    let server = rig.start(Stockade).await?;
    // The last row of the update.
    read(&server, "p-99999").await?;
    let before = server.resident_mb().await?;
    let delay = update(rig, &server, "UPDATE products SET name = ?", "p-99999").await?;
    report.value("One UPDATE of 200,000 products, to fresh reads", " ms", delay, AtMost(2000.0));
    let one = "UPDATE products SET name = ? WHERE id = 'p-99999'";
    let next = update(rig, &server, one, "p-99999").await?;
    report.value("... a change right behind it", " ms", next, Target::None);
    report.value(
        "... growth in resident memory",
        " MB",
        (server.resident_mb().await? - before).max(0.0),
        Target::None,
    );

    rig.seed("CREATE TABLE lab_flood (n INT PRIMARY KEY, padding BLOB)").await?;
    let rows = "SELECT n, REPEAT('x', 1000) FROM";
    let flood = format!("INSERT INTO lab_flood {rows} ({}) AS m WHERE n <= 200000", rig.million());
    sqlx::query(sqlx::AssertSqlSafe(flood)).execute(&rig.mysql).await?;
    read(&server, "p-99999").await?;
    let behind = update(rig, &server, one, "p-99999").await?;
    report.value("A change behind 200 MB of another table's rows", " ms", behind, AtMost(2000.0));
    server.stop().await
}

pub async fn cost(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    stock::hot(rig).await?;
    let [on, off] = rig.compare(Load::of("deduct hot"), [Stockade, WithoutBinlog]).await?;
    report.ratio(
        "Deductions with the reader on",
        "/s",
        on.rate,
        ("With it off", off.rate),
        AtLeast(0.9),
    );
    Ok(())
}
