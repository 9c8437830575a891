//! The benchmarks of other shapes of deployment and load.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use stockade_lab::harness::{Proxy, free_port};

use super::report::Report;
use super::report::Target::{self, AtLeast};
use super::rig::Contender::Stockade;
use super::rig::{FLOOR, Load, POOLED, Rig, Run};
use super::scale;
use super::server::Server;
use super::stock::{self, KEYS_ONLY, SOLD, TRANSACTION, UNITS};

fn sales(connections: u32) -> Load<'static> {
    Load { connections, books: SOLD.map(Some), ..Load::of("deduct hot") }
}

pub async fn connections(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    stock::hot(rig).await?;
    let [ours, pooled, floor] = rig.compare(sales(1024), [Stockade, POOLED, FLOOR]).await?;
    let work = "Deductions at 1,024 connections";
    report.ratio(work, "/s", ours.rate, (TRANSACTION, pooled.rate), AtLeast(40.0));
    report.ratio(work, "/s", ours.rate, (KEYS_ONLY, floor.rate), Target::None);

    let server = rig.start(Stockade).await?;
    let rate = async |connections| {
        anyhow::Ok(rig.run(&server, sales(connections), rig.options.seconds).await?.rate())
    };
    let [few, usual, tenfold, most] = rig
        .medians(async || {
            Ok([rate(16).await?, rate(256).await?, rate(2560).await?, rate(4000).await?])
        })
        .await?;
    for (work, rate, target) in [
        ("... at 16", few, Target::None),
        ("... at 2,560", tenfold, AtLeast(1.0)),
        ("... at 4,000", most, Target::None),
    ] {
        report.ratio(work, "/s", rate, ("At 256", usual), target);
    }
    report.value(
        "... resident memory after that",
        " MB",
        server.resident_mb().await?,
        Target::None,
    );
    server.stop().await
}

/// The rate of 255 connections over three instances.
async fn three(rig: &Rig<'_>, settings: &[(&str, &str)], load: Load<'_>) -> Result<f64> {
    let servers = try_join_all((0..3).map(|_| rig.start_with(settings))).await?;
    let load = Load { connections: 85, ..load };
    let runs =
        try_join_all(servers.iter().map(|server| rig.run(server, load, rig.options.seconds)))
            .await?;
    try_join_all(servers.into_iter().map(Server::stop)).await?;
    Ok(runs.iter().map(Run::rate).sum())
}

/// Without a Redis to reach, there is no gate, and every cart is screened by a read.
pub async fn instances(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    stock::hot(rig).await?;
    rig.seed("INSERT INTO stock_levels (sku, on_hand) VALUES ('gone', 0)").await?;
    let nowhere = format!("redis://127.0.0.1:{}", free_port());
    let no_gate = [("STOCKADE_REDIS_URL", nowhere.as_str())];
    for (work, load) in [
        ("Deductions, three instances", Load::of("deduct hot")),
        ("Sold out, three instances", Load { refused: true, ..Load::of("deduct gone") }),
    ] {
        let [with, without] = rig
            .medians(async || Ok([three(rig, &[], load).await?, three(rig, &no_gate, load).await?]))
            .await?;
        report.ratio(work, "/s", with, ("Without the gate", without), Target::None);
    }
    Ok(())
}

async fn distant(url: &str) -> Result<String> {
    let address = url
        .rsplit('@')
        .next()
        .and_then(|rest| rest.trim_start_matches("redis://").split('/').next());
    let address = address.context("a URL without an address")?;
    let proxy = Proxy::to(address).await;
    proxy.slow(Duration::from_micros(500));
    Ok(url.replace(address, &proxy.address))
}

pub async fn distant_stores(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    stock::hot(rig).await?;
    let (mysql, redis) = (distant(&rig.database_url).await?, distant(&rig.options.redis).await?);
    let settings = [
        ("STOCKADE_DATABASE_URL", &*mysql),
        ("STOCKADE_REDIS_URL", &redis),
        ("STOCKADE_BINLOG", &rig.database_url),
    ];
    let rate = async |settings: &[(&str, &str)], work| {
        let server = rig.start_with(settings).await?;
        let run = rig.run(&server, Load::of(work), rig.options.seconds).await?;
        server.stop().await.map(|()| run.rate())
    };
    for (name, work) in [("Deductions", "deduct hot"), ("Likes", "like hot")] {
        let [far, near] = rig
            .medians(async || Ok([rate(&settings, work).await?, rate(&[], work).await?]))
            .await?;
        report.ratio(
            &format!("{name}, with both stores behind a slow proxy"),
            "/s",
            far,
            ("On loopback", near),
            Target::None,
        );
    }
    Ok(())
}

pub async fn shop(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    scale::catalogue(rig, 0..10_000, UNITS).await?;
    let [ours] =
        rig.compare(Load { warm_products: 10_000, ..Load::of("shop p 10000") }, [Stockade]).await?;
    report.value("A shop's mix over 10,000 products", "/s", ours.rate, Target::None);
    report.value("... p99", " ms", ours.p99_ms, Target::None);
    Ok(())
}
