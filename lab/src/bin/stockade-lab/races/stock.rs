//! Ten units go on sale while something goes wrong. Then buyers come until one is refused, and
//! those who were told yes are counted.

use std::time::Duration;

use anyhow::ensure;
use futures_util::future::try_join_all;
use reqwest::{Method, RequestBuilder};
use serde_json::json;
use stockade_lab::harness::{Fate, Proxy, eventually};

use super::settled;
use crate::outcome::Outcome;
use crate::recipes::Recipe;
use crate::rig::{Api, ITEM, Node, Rig, Subject, api};
use crate::timeline::{Lane, Tone};

const UNITS: i64 = 10;
const CROWD: usize = 40;
/// How long the first commit takes while the crowd arrives.
const SLOW_COMMIT: Duration = Duration::from_millis(300);
const SOLD_SINCE_SNAPSHOT: i64 = 4;

#[derive(Clone, Copy)]
pub enum Race {
    Crowd,
    Retry,
    Crash,
    RedisLoss,
}

pub async fn run(rig: &mut Rig, race: Race) -> anyhow::Result<Outcome> {
    let (mut a, b) = rig.start_pair().await?;
    let level = b.api.request(Method::PUT, &format!("stock/{ITEM}"));
    api::insist(level.json(&json!({"on_hand": UNITS}))).await?;
    rig.timeline.begin();

    let mut sold = match race {
        Race::Crowd => crowd(rig, &a, &b).await?,
        Race::Retry => retry(rig, &a).await?,
        Race::Crash => crash(rig, &mut a).await?,
        Race::RedisLoss => redis_loss(rig, &a).await?,
    };
    rig.step("Sends buyers to B, one at a time, until one is refused");
    // The bound is for a subject that never refuses.
    sold += sell(rig, &b, "late", 10 * UNITS).await?;
    let tone = if sold == UNITS { Tone::Good } else { Tone::Bad };
    rig.timeline.record(Lane::B, tone, format!("Sold out, with {sold} sold of {UNITS}"));
    if sold != UNITS {
        return Ok(Outcome::Sold(sold - UNITS));
    }

    let level = || sqlx::query_scalar("SELECT on_hand FROM stock_levels");
    let on_hand = settled(0, async || Ok(level().fetch_one(&rig.mysql).await?)).await?;
    let tone = if on_hand == 0 { Tone::Good } else { Tone::Bad };
    rig.timeline.record(Lane::MySql, tone, format!("Has {on_hand} on hand"));
    Ok(if on_hand == 0 { Outcome::Sold(0) } else { Outcome::Misbooked(on_hand) })
}

async fn crowd(rig: &Rig, a: &Node, b: &Node) -> anyhow::Result<i64> {
    let mut commit = a.before_commit();
    rig.timeline.record(Lane::A, Tone::Plain, "The first buyer asks");
    let first = tokio::spawn(buy(order(&a.api, "first")));
    commit.sprung().await;
    rig.step(format!("Holds that sale's commit, and sends {CROWD} buyers at once to A and B"));
    let buyers = (0..CROWD).map(|n| buy(order(&[a, b][n % 2].api, &format!("crowd-{n}"))));
    let (crowd, ()) = tokio::join!(try_join_all(buyers), async {
        tokio::time::sleep(SLOW_COMMIT).await;
        // On a busy machine, that may not be long enough for a second buyer to read the level.
        let reads_first = rig.subject == Subject::Recipe(Recipe::ReadThenWrite);
        eventually(async || !reads_first || a.notes().len() + b.notes().len() > 1).await;
        rig.step("Lets the commit through");
        drop(commit);
    });
    let sold = first.await?? + crowd?.iter().sum::<i64>();
    rig.step(format!("Finds that {sold} of the {} buyers were told yes", CROWD + 1));
    Ok(sold)
}

async fn retry(rig: &Rig, a: &Node) -> anyhow::Result<i64> {
    let link = Proxy::to(&a.api.address).await;
    let mut lost = link.trap("/deductions", Fate::LoseReply);
    rig.timeline.record(Lane::A, Tone::Plain, "A buyer asks");
    let unanswered = tokio::spawn(api::once(order(&Api::at(&link.address)?, "repeated")));
    lost.sprung().await;
    ensure!(unanswered.await?.is_err(), "the answer got through");
    rig.step("Loses the answer. The buyer asks again, with the same key");
    let sold = buy(order(&a.api, "repeated")).await?;
    rig.timeline.record(
        Lane::A,
        Tone::Plain,
        format!("Tells the buyer {}", if sold == 1 { "yes" } else { "no" }),
    );
    Ok(sold)
}

async fn crash(rig: &Rig, a: &mut Node) -> anyhow::Result<i64> {
    let mut commit = a.before_commit();
    rig.timeline.record(Lane::A, Tone::Plain, "A buyer asks");
    let answer = tokio::spawn(api::once(order(&a.api, "interrupted")));
    commit.sprung().await;
    rig.step("Holds that sale's commit");
    let answers_early = rig.subject == Subject::Recipe(Recipe::LuaAndQueue);
    eventually(async || !answers_early || answer.is_finished()).await;
    rig.crash(a).await?;
    let sold = answer.await?.is_ok_and(|answer| answer.status == 201);
    ensure!(sold == answers_early, "the commit that was held was not the sale's");
    rig.step(format!(
        "Finds that the buyer {}",
        if sold { "was told yes" } else { "got no answer" }
    ));
    Ok(sold.into())
}

async fn redis_loss(rig: &mut Rig, a: &Node) -> anyhow::Result<i64> {
    let mut sold = sell(rig, a, "early", 1).await?;
    rig.redis.run::<()>(&["SAVE"]).await;
    rig.step("Has Redis save a snapshot");
    sold += sell(rig, a, "forgotten", SOLD_SINCE_SNAPSHOT).await?;
    rig.step("Kills Redis, which comes back from the snapshot");
    rig.restart_redis().await?;
    Ok(sold)
}

/// To one buyer after another, up to `most` or the first refusal.
async fn sell(rig: &Rig, node: &Node, buyers: &str, most: i64) -> anyhow::Result<i64> {
    let mut sold = 0;
    while sold < most && buy(order(&node.api, &format!("{buyers}-{sold}"))).await? == 1 {
        sold += 1;
    }
    rig.timeline.record(node.lane, Tone::Plain, format!("Has sold {sold}"));
    Ok(sold)
}

fn order(api: &Api, key: &str) -> RequestBuilder {
    let request = api.request(Method::POST, &format!("stock/{ITEM}/deductions"));
    request.header("Idempotency-Key", key).json(&json!({"quantity": 1}))
}

/// The units that the buyer got.
async fn buy(order: RequestBuilder) -> anyhow::Result<i64> {
    Ok((api::insist(order).await?.status == 201).into())
}
