//! The stock benchmarks.

use anyhow::{Result, ensure};

use super::report::Report;
use super::report::Target::{self, Aim, AtLeast, AtMost};
use super::rig::Contender::Stockade;
use super::rig::{EMPTY, FLOOR, Load, MULTIPLEXED, POOLED, Rig};

pub const UNITS: u64 = 1_000_000_000;
pub const TRANSACTION: &str = "Lua, then a transaction";
pub const KEYS_ONLY: &str = "Only the keys stored, in batches";

pub const SOLD: [&str; 2] = [
    "SELECT SUM(1000000000 - on_hand) FROM stock_levels",
    "SELECT SUM(1000000000 - on_hand) FROM lab_stock",
];
/// A hold counts once, and its confirmation once more.
pub const STEPS: [&str; 2] = [
    "SELECT SUM(held + 2 * confirmed) FROM stock_levels",
    "SELECT SUM(held + 2 * confirmed) FROM lab_stock",
];

pub async fn stock(rig: &Rig<'_>, skus: &[String], units: u64) -> Result<()> {
    let server = rig.start(Stockade).await?;
    let level = |sku| (format!("/v1/stock/{sku}"), format!(r#"{{"on_hand":{units}}}"#));
    server.put_all(skus.iter().map(level)).await?;
    server.stop().await?;

    let copy = "INSERT INTO lab_stock (sku, on_hand) SELECT sku, on_hand FROM stock_levels";
    sqlx::query(copy).execute(&rig.mysql).await?;
    let counts: Vec<_> = skus.iter().map(|sku| (format!("lab:stock:{sku}"), units)).collect();
    Ok(redis::cmd("MSET").arg(counts).exec_async(&mut rig.redis.clone()).await?)
}

pub async fn hot(rig: &Rig<'_>) -> Result<()> {
    stock(rig, &["hot".into()], UNITS).await
}

pub async fn deductions(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    hot(rig).await?;
    let load = Load { books: SOLD.map(Some), ..Load::of("deduct hot") };
    let [ours, pooled, stream, floor, empty] =
        rig.compare(load, [Stockade, POOLED, MULTIPLEXED, FLOOR, EMPTY]).await?;
    let work = "Deductions, one hot SKU";
    report.ratio(work, "/s", ours.rate, (TRANSACTION, pooled.rate), AtLeast(25.0));
    report.ratio(work, "/s", ours.rate, (TRANSACTION, pooled.rate), AtLeast(30.0));
    report.ratio(
        work,
        "/s",
        ours.rate,
        ("Lua and a stream, answering before MySQL", stream.rate),
        Aim(1.0),
    );
    report.ratio(work, "/s", ours.rate, (KEYS_ONLY, floor.rate), Target::None);
    report.ratio(work, "/s", ours.rate, ("Empty handler", empty.rate), Target::None);
    report.ratio("... p99", " ms", ours.p99_ms, (TRANSACTION, pooled.p99_ms), AtMost(0.1));
    Ok(())
}

/// Stockade against a transaction a request.
async fn versus(
    rig: &Rig<'_>,
    report: &mut Report,
    work: &str,
    load: Load<'_>,
    times: f64,
) -> Result<()> {
    let [ours, pooled] = rig.compare(load, [Stockade, POOLED]).await?;
    report.ratio(work, "/s", ours.rate, (TRANSACTION, pooled.rate), AtLeast(times));
    Ok(())
}

pub async fn holds(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    hot(rig).await?;
    let load = Load { books: STEPS.map(Some), ..Load::of("hold hot") };
    versus(rig, report, "Holds, one hot SKU", load, 20.0).await
}

pub async fn checkouts(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    hot(rig).await?;
    let load = Load { books: STEPS.map(Some), ..Load::of("checkout hot") };
    versus(rig, report, "Hold then confirm, one hot SKU (steps)", load, 10.0).await
}

pub async fn spread(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    stock(rig, &Vec::from_iter((1..=100_000).map(|n| format!("sku-{n}"))), UNITS).await?;
    let load = Load { books: SOLD.map(Some), ..Load::of("deduct sku 100000") };
    versus(rig, report, "Deductions over 100,000 SKUs", load, 2.5).await
}

pub async fn sold_out(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    stock(rig, &["gone".into()], 0).await?;
    let load = Load { refused: true, ..Load::of("deduct gone") };
    let [ours, pooled] = rig.compare(load, [Stockade, POOLED]).await?;
    let [empty] = rig.compare(Load::of("deduct gone"), [EMPTY]).await?;
    report.ratio("Sold out", "/s", ours.rate, ("Pooled Lua", pooled.rate), AtLeast(2.0));
    report.ratio("Sold out", "/s", ours.rate, ("Empty handler", empty.rate), Aim(0.6));

    let server = rig.start(Stockade).await?;
    let writes = ["Com_begin", "Com_insert", "Com_update", "Com_delete", "Innodb_row_lock_waits"];
    let before = [rig.status(&writes).await?, rig.status(&["Com_select"]).await?];
    let refusals = rig.run(&server, load, rig.options.seconds).await?.refusals as f64;
    ensure!(server.metric(r#"status="503""#).await? == 0.0, "some refusals were 503s");
    report.value(
        "... transactions, writes and lock waits in MySQL",
        "",
        rig.status(&writes).await? - before[0],
        AtMost(0.0),
    );
    let selects = rig.status(&["Com_select"]).await? - before[1];
    report.value("... SELECTs for 1,000 refusals", "", selects / refusals * 1000.0, Target::None);
    server.stop().await
}

pub async fn reads(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    hot(rig).await?;
    let [ours, pooled] = rig.compare(Load::of("level hot"), [Stockade, POOLED]).await?;
    report.ratio(
        "Reads of one hot level",
        "/s",
        ours.rate,
        ("Pooled GET", pooled.rate),
        AtLeast(2.0),
    );
    Ok(())
}

pub async fn one_connection(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    hot(rig).await?;
    let load = Load { connections: 1, books: SOLD.map(Some), ..Load::of("deduct hot") };
    let [ours, pooled] = rig.compare(load, [Stockade, POOLED]).await?;
    report.ratio(
        "One connection, median",
        " ms",
        ours.p50_ms,
        (TRANSACTION, pooled.p50_ms),
        AtMost(1.5),
    );
    Ok(())
}

pub async fn memory(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    hot(rig).await?;
    let server = rig.start(Stockade).await?;
    let load = Load { books: SOLD.map(Some), ..Load::of("deduct hot") };
    let (mut sold, mut early, mut most) = (0, 0.0, 0.0_f64);
    while sold < 5_000_000 {
        let run = rig.run(&server, load, 10).await?;
        most = most.max(server.resident_mb().await?);
        if sold < 1_000_000 {
            early = most;
        }
        sold += run.wins;
        eprintln!("  {sold} sold, {:.0}/s, {most:.1} MB", run.rate());
    }
    report.value("Resident memory over 5 million deductions", " MB", most, AtMost(100.0));
    report.ratio("... at its highest", " MB", most, ("In the first million", early), AtMost(1.2));
    server.stop().await
}
