//! Records what Redis really ran on the item under test, inside scripts too.

use std::time::{Duration, UNIX_EPOCH};

use futures_util::StreamExt;

use super::ITEM;
use crate::timeline::{Lane, Timeline, Tone};

const WRITES: &[&str] = &[
    "SET", "SETEX", "SETNX", "MSET", "HSET", "DEL", "GETDEL", "INCRBY", "HINCRBY", "DECRBY", "XADD",
];
/// Longer arguments are left out.
const ARGUMENT_CHARS: usize = 20;

pub async fn start(address: &str, timeline: Timeline) -> anyhow::Result<()> {
    let monitor = redis::Client::open(format!("redis://{address}"))?.get_async_monitor().await?;
    tokio::spawn(monitor.into_on_message().for_each(move |line: String| {
        if let Some((time, command)) = parse(&line) {
            timeline.record_at(UNIX_EPOCH + time, Lane::Redis, Tone::Command, command);
        }
        std::future::ready(())
    }));
    Ok(())
}

/// A line reads `1798891200.000001 [0 lua] "DEL" "product:teapot"`.
fn parse(line: &str) -> Option<(Duration, String)> {
    let time = Duration::from_secs_f64(line.split_once(' ')?.0.parse().ok()?);
    let words: Vec<_> = line.split_once("] \"")?.1.strip_suffix('"')?.split("\" \"").collect();
    let [command, key, arguments @ ..] = &words[..] else { return None };
    let concerns_item = key.ends_with(ITEM) || (*command == "XADD" && line.contains(ITEM));
    if !WRITES.contains(command) || !concerns_item {
        return None;
    }
    // Stockade's keys start with its deployment and a hash tag.
    let key = key.split_once("}:").map_or(*key, |(_, name)| name);
    let shown = arguments.iter().enumerate().filter(|(place, argument)| match *command {
        "XADD" => false,
        // The names of its fields, without their tokens and bodies.
        "HSET" => place % 2 == 0,
        _ => argument.len() <= ARGUMENT_CHARS,
    });
    let mut words = vec![*command, key];
    words.extend(shown.map(|(_, argument)| argument));
    if words.len() < arguments.len() + 2 {
        words.push("…");
    }
    Some((time, words.join(" ")))
}
