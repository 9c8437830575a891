//! Something goes wrong in the middle of a flush. Then MySQL's count is compared with the likes
//! that were acknowledged.

use anyhow::Context;
use futures_util::future::try_join_all;
use reqwest::Method;
use stockade_lab::harness::eventually;

use super::settled;
use crate::outcome::Outcome;
use crate::rig::{ITEM, Node, Rig, api};
use crate::timeline::{Lane, Tone};

/// So many come before the flush, and as many during it.
const WAVE: i64 = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Race {
    CrashBeforeCommit,
    CrashAfterCommit,
    RedisLoss,
}

pub async fn run(rig: &Rig, race: Race) -> anyhow::Result<Outcome> {
    let (mut a, b) = rig.start_pair().await?;
    rig.timeline.begin();

    let mut flush =
        if race == Race::CrashAfterCommit { a.after_commit() } else { a.before_commit() };
    wave(rig, &a, "early").await?;
    flush.sprung().await;
    if race == Race::CrashAfterCommit {
        eventually(async || stored(&b).await.is_ok_and(|likes| likes > 0)).await;
        rig.step("Has let the flush commit, and holds MySQL's answer");
    } else {
        rig.step("Holds the flush's commit");
    }
    wave(rig, &a, "late").await?;
    if race == Race::RedisLoss {
        rig.redis.run::<()>(&["FLUSHALL"]).await;
        rig.step("Empties Redis, and lets the commit through");
    } else {
        rig.crash(&mut a).await?;
    }
    drop(flush);

    let (acknowledged, mut shown) = (2 * WAVE, None);
    let likes = settled(acknowledged, async || {
        let likes = stored(&b).await?;
        if shown.replace(likes) != Some(likes) {
            rig.timeline.record(Lane::MySql, Tone::Plain, format!("Has {likes}"));
        }
        Ok(likes)
    })
    .await?;
    let tone = if likes == acknowledged { Tone::Good } else { Tone::Bad };
    rig.timeline.record(Lane::MySql, tone, format!("Stays at {likes}, for {acknowledged} likes"));
    Ok(Outcome::Counted(likes - acknowledged))
}

async fn wave(rig: &Rig, node: &Node, users: &str) -> anyhow::Result<()> {
    let like = |n| node.api.request(Method::PUT, &format!("likes/{ITEM}/users/{users}-{n}"));
    try_join_all((0..WAVE).map(like).map(api::once)).await?;
    rig.timeline.record(node.lane, Tone::Plain, format!("Has acknowledged {WAVE} likes"));
    Ok(())
}

async fn stored(node: &Node) -> anyhow::Result<i64> {
    let count = node.api.request(Method::GET, &format!("likes/{ITEM}?include=stored"));
    api::insist(count).await?.body["stored"].as_i64().context("no stored count")
}
