//! The benchmarks of what a real shop adds: shoppers, live streams and bulk loading.

use std::io::{BufWriter, Write};
use std::process::Stdio;
use std::time::{Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, future, stream};
use jsonwebtoken::{EncodingKey, Header};
use reqwest::Method;
use serde_json::json;
use tempfile::NamedTempFile;

use super::report::Report;
use super::report::Target::{self, AtLeast, AtMost};
use super::rig::Contender::Stockade;
use super::rig::{Load, Rig};
use super::server::TOKEN_SECRET;
use super::stock::{self, STEPS, UNITS};

/// More than any run can use, so that no shopper comes twice in it.
const SHOPPERS_A_SECOND: u32 = 30_000;

fn tokens(count: u32) -> Result<NamedTempFile> {
    let (file, secret) =
        (NamedTempFile::new()?, EncodingKey::from_secret(TOKEN_SECRET.as_bytes())?);
    let exp = UNIX_EPOCH.elapsed()?.as_secs() + 3600;
    let mut lines = BufWriter::new(&file);
    for _ in 0..count {
        let claims = json!({"sub": format!("user-{:x}", rand::random::<u64>()), "exp": exp});
        writeln!(lines, "{}", jsonwebtoken::encode(&Header::default(), &claims, &secret)?)?;
    }
    lines.into_inner().ok().context("can't write the tokens")?;
    Ok(file)
}

pub async fn shoppers(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    stock::stock(rig, &["hot".into(), "limited".into()], UNITS).await?;
    let server = rig.start(Stockade).await?;
    server
        .put_all([("/v1/stock/limited/rules".into(), r#"{"limit_per_user":2}"#.into())].into_iter())
        .await?;
    let holds = |work| Load { books: STEPS.map(Some), ..Load::of(work) };
    let seconds = rig.options.seconds;
    rig.run(&server, holds("hold hot"), 1).await.context("warming up")?;
    let [plain, new, returning] = rig
        .medians(async || {
            let tokens = tokens(SHOPPERS_A_SECOND * seconds)?;
            let shoppers = Load {
                tokens: tokens.path().to_str().context("odd path")?,
                ..holds("shopper limited")
            };
            let rate = async |load| anyhow::Ok(rig.run(&server, load, seconds).await?.rate());
            Ok([rate(holds("hold hot")).await?, rate(shoppers).await?, rate(shoppers).await?])
        })
        .await?;
    let work = "Holds by new shoppers with tokens, under a limit for each";
    report.ratio(work, "/s", new, ("Plain holds", plain), AtLeast(0.6));
    report.ratio("... and their second", "/s", returning, ("Plain holds", plain), Target::None);
    server.stop().await
}

pub async fn streams(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    stock::hot(rig).await?;
    let server = rig.start(Stockade).await?;
    let open = async |n| {
        server
            .call(Method::GET, &format!("/v1/live?sku=hot&item=item-{n}"))
            .send()
            .await?
            .error_for_status()
    };
    let mut streams: Vec<_> =
        stream::iter(0..2_000).map(open).buffer_unordered(64).try_collect().await?;

    let load = Load { connections: 16, ..Load::of("deduct hot") };
    rig.run(&server, load, rig.options.seconds).await?;
    let level = r#"{"on_hand":424242,"force":true}"#;
    server.put_all([("/v1/stock/hot".into(), level.into())].into_iter()).await?;
    let started = Instant::now();
    let caught_up = streams.iter_mut().map(async |stream| {
        let mut text = String::new();
        // Sales that wrk left in flight may follow the recount.
        while !text.contains(r#""available":4242"#) {
            text += str::from_utf8(&stream.chunk().await?.context("a stream ended")?)?;
        }
        anyhow::Ok(())
    });
    future::try_join_all(caught_up).await?;
    let delay_ms = started.elapsed().as_secs_f64() * 1e3;
    report.value(
        "Resident memory with 2,000 live streams, after a sale",
        " MB",
        server.resident_mb().await?,
        AtMost(200.0),
    );
    report.value("... until the last has read a change", " ms", delay_ms, Target::None);
    server.stop().await
}

/// Seconds that a command takes.
pub async fn command(rig: &Rig<'_>, arguments: &[&str]) -> Result<f64> {
    let started = Instant::now();
    let status = rig.command("stockade")?.args(arguments).stdout(Stdio::null()).status().await?;
    ensure!(status.success(), "stockade {arguments:?} failed");
    Ok(started.elapsed().as_secs_f64())
}

pub async fn import(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    let file = NamedTempFile::new()?;
    let path = file.path().to_str().context("odd path")?;
    let skus: Vec<_> = (0..100_000).map(|_| format!("sku-{:x}", rand::random::<u64>())).collect();
    for (on_hand, expected, work) in
        [(5, "", "Import of 100,000 new SKUs"), (7, "5", "... and of new counts for them")]
    {
        let rows: String = skus.iter().map(|sku| format!("{sku},{on_hand},{expected}\n")).collect();
        std::fs::write(path, format!("sku,on_hand,expected_on_hand\n{rows}"))?;
        report.value(work, " s", command(rig, &["import", "stock", path]).await?, AtMost(10.0));
        ensure!(
            rig.number("SELECT SUM(on_hand) FROM stock_levels").await? == on_hand * 100_000,
            "wrong levels"
        );
    }
    Ok(())
}
