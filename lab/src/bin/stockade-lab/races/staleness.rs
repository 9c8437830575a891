//! Reading a product after a change, to see for how long the answer is out of date.

use std::time::{Duration, Instant};

use reqwest::{Method, RequestBuilder};

use crate::outcome::{Outcome, Span};
use crate::rig::api::{self, Answer};
use crate::rig::{Api, ITEM, Node, Rig};
use crate::timeline::{Lane, Tone};

/// The longest that Stockade promises under any fault. What is stale after it counts as stuck.
const HEAL_WITHIN: Duration = Duration::from_secs(5);
/// Longer than the delayed delete, so that a relapse would show.
const FRESH_FOR: Duration = Duration::from_secs(1);

pub fn get(api: &Api, id: &str) -> RequestBuilder {
    api.request(Method::GET, &format!("products/{id}"))
}

pub fn describe(answer: &Answer) -> String {
    let source = match answer.layer.as_str() {
        "hit" | "hit; detail=redis" => "Redis",
        "hit; detail=memory" => "memory",
        "fwd=bypass" => "MySQL, around the cache",
        _ => "MySQL",
    };
    format!("GET answers {} from {source}", answer.body["name"])
}

/// To be called just when MySQL is known to have `current`.
pub async fn watch(rig: &Rig, reader: &Node, current: &str) -> anyhow::Result<Outcome> {
    let changed = Instant::now();
    let (mut last_stale, mut fresh_since, mut cached_again) = (None, None, false);
    let mut shown = String::new();
    loop {
        let (asked, answer) = (changed.elapsed(), api::insist(get(&reader.api, ITEM)).await?);
        let (fresh, text) = (answer.body["name"] == current, describe(&answer));
        if text != shown {
            rig.timeline.record(reader.lane, if fresh { Tone::Good } else { Tone::Bad }, &text);
            shown = text;
        }
        if fresh {
            cached_again |= answer.layer.starts_with("hit");
            if asked > *fresh_since.get_or_insert(changed.elapsed()) + FRESH_FOR {
                return Ok(last_stale.map_or(Outcome::Fresh { cached_again }, Outcome::Healed));
            }
        } else if asked > HEAL_WITHIN {
            let text = format!("Still {} after {}", answer.body["name"], Span(asked));
            rig.timeline.record(reader.lane, Tone::Bad, text);
            return Ok(Outcome::Stuck(
                time_to_live(rig).await.map(|left| changed.elapsed() + left),
            ));
        } else {
            (last_stale, fresh_since) = (Some(asked), None);
        }
        tokio::time::sleep(asked / 20).await;
    }
}

async fn time_to_live(rig: &Rig) -> Option<Duration> {
    let key = rig.redis.keys(&format!("*product:{ITEM}")).await.pop()?;
    let left_ms: i64 = rig.redis.run(&["PTTL", &key]).await;
    let left = u64::try_from(left_ms).ok().map(Duration::from_millis);
    let text = left.map_or("has no TTL".into(), |left| format!("has {} to live", Span(left)));
    rig.timeline.record(Lane::Redis, Tone::Bad, format!("The entry {text}"));
    left
}
