//! The benchmarks of likes and counters.

use std::time::Instant;

use anyhow::{Result, ensure};
use reqwest::Method;
use sqlx::Executor;

use super::report::Report;
use super::report::Target::{self, Aim, AtLeast, AtMost};
use super::rig::Contender::Stockade;
use super::rig::{EMPTY, Load, MULTIPLEXED, POOLED, Rig};

const COUNTED: [Option<&str>; 2] =
    [Some("SELECT SUM(count) FROM counts WHERE kind = 'counter'"), None];
const LIKED: [Option<&str>; 2] = [
    Some("SELECT SUM(count) FROM counts WHERE kind = 'likes'"),
    Some("SELECT SUM(count) FROM lab_like_counts"),
];
const TRANSACTION: &str = "INSERT and UPDATE in a transaction";

pub async fn increments(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    let load = Load { books: COUNTED, ..Load::of("increment hot") };
    let [ours, pooled, multiplexed, empty] =
        rig.compare(load, [Stockade, POOLED, MULTIPLEXED, EMPTY]).await?;
    let work = "Increments, one hot counter";
    report.ratio(work, "/s", ours.rate, ("Pooled INCR", pooled.rate), AtLeast(2.0));
    report.ratio(work, "/s", ours.rate, ("Multiplexed INCR", multiplexed.rate), Aim(1.0));
    report.ratio(work, "/s", ours.rate, ("Empty handler", empty.rate), Aim(0.65));

    let server = rig.start(Stockade).await?;
    let before = rig.status(&["Com_commit"]).await?;
    let run = rig.run(&server, load, rig.options.seconds).await?;
    let commits = rig.status(&["Com_commit"]).await? - before;
    report.value(
        "... MySQL commits for 1,000 increments",
        "",
        commits / run.wins as f64 * 1000.0,
        AtMost(1.0),
    );
    server.stop().await
}

pub async fn likes(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    let load = Load { books: LIKED, ..Load::of("like hot") };
    let [ours, pooled] = rig.compare(load, [Stockade, POOLED]).await?;
    report.ratio(
        "Likes by new users, one hot item",
        "/s",
        ours.rate,
        (TRANSACTION, pooled.rate),
        AtLeast(20.0),
    );
    Ok(())
}

pub async fn reads(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    rig.mysql.execute("INSERT INTO counts VALUES ('counter', 'hot', 12345)").await?;
    redis::cmd("SET").arg(("lab:count:hot", 12345)).exec_async(&mut rig.redis.clone()).await?;
    let [ours, pooled] = rig.compare(Load::of("count hot"), [Stockade, POOLED]).await?;
    report.ratio(
        "Reads of one hot count",
        "/s",
        ours.rate,
        ("Pooled GET", pooled.rate),
        AtLeast(2.0),
    );
    Ok(())
}

pub async fn cold_like(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    let likes =
        format!("INSERT INTO likes SELECT 'famous', n, TRUE, 1 FROM ({}) AS users", rig.million());
    rig.mysql.execute(sqlx::AssertSqlSafe(likes)).await?;
    rig.mysql.execute("INSERT INTO counts VALUES ('likes', 'famous', 1000000)").await?;

    let server = rig.start(Stockade).await?;
    let started = Instant::now();
    let reply: serde_json::Value =
        server.call(Method::PUT, "/v1/likes/famous/users/new").send().await?.json().await?;
    let took = started.elapsed();
    ensure!(reply["count"] == 1_000_001, "wrong count: {reply}");
    report.value(
        "First like on a cold item with 1,000,000 likes",
        " ms",
        took.as_secs_f64() * 1e3,
        AtMost(50.0),
    );
    server.stop().await
}

pub async fn spread(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    let load = Load { books: COUNTED, ..Load::of("increment item 1000000") };
    let (server, before) = (rig.start(Stockade).await?, rig.redis_bytes().await?);
    rig.run(&server, load, rig.options.seconds).await?;
    server.stop().await?;
    let bytes = (rig.redis_bytes().await? - before)
        / rig.number("SELECT COUNT(*) FROM counts").await? as f64;

    let [ours, pooled] = rig.compare(load, [Stockade, POOLED]).await?;
    report.ratio(
        "Increments over 1,000,000 counters",
        "/s",
        ours.rate,
        ("Pooled INCR", pooled.rate),
        Target::None,
    );
    report.value("... Redis memory for each counter in use", " bytes", bytes.round(), Target::None);

    let load = Load { books: LIKED, ..Load::of("like item 1000000") };
    let [ours, pooled] = rig.compare(load, [Stockade, POOLED]).await?;
    report.ratio(
        "Likes over 1,000,000 items",
        "/s",
        ours.rate,
        (TRANSACTION, pooled.rate),
        Target::None,
    );
    Ok(())
}
