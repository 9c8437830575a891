//! A product changes from "old" while something goes wrong. A writes, and B reads.

use std::time::{Duration, Instant};

use anyhow::ensure;
use reqwest::Method;
use serde_json::json;
use sqlx::{query, query_scalar};
use stockade_lab::harness::{Fate, Trap, eventually};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::staleness::{describe, get, watch};
use crate::outcome::{Outcome, Span};
use crate::recipes::{DELETE_DELAY, GAVE_UP, Recipe};
use crate::rig::{ITEM, Node, Rig, Subject, api};
use crate::timeline::{Lane, Tone};

pub const SHORT_STALL: Duration = Duration::from_millis(100);
pub const LONG_STALL: Duration = Duration::from_secs(1);
const COMMIT_WITHIN: Duration = Duration::from_secs(5);
const OUTAGE: Duration = Duration::from_secs(2);
/// A second product, which shows that a cache is in use without warming the first.
const BYSTANDER: &str = "saucer";
const DOUBLE_DELETE: Subject = Subject::Recipe(Recipe::DoubleDelete);

#[derive(Clone, Copy)]
pub enum Race {
    ReaderInTheGap,
    SlowReader(Duration),
    TwoWriters,
    Crash,
    FailedDelete,
    DeadConsumer,
    ChangeInSql,
}

struct Scene<'r> {
    rig: &'r Rig,
    a: Node,
    b: Node,
    consumer: Node,
}

type Pending<T> = JoinHandle<anyhow::Result<T>>;

pub async fn run(rig: &Rig, race: Race) -> anyhow::Result<Outcome> {
    let mut scene = Scene::new(rig).await?;
    if !matches!(race, Race::SlowReader(_)) {
        cached(&scene.b, ITEM).await;
    }
    scene.rig.timeline.begin();
    match race {
        Race::ReaderInTheGap => scene.reader_in_the_gap().await,
        Race::SlowReader(stall) => scene.slow_reader(stall).await,
        Race::TwoWriters => scene.two_writers().await,
        Race::Crash => scene.crash().await,
        Race::FailedDelete => scene.failed_delete().await,
        Race::DeadConsumer => scene.dead_consumer().await,
        Race::ChangeInSql => scene.change_in_sql().await,
    }
}

impl<'r> Scene<'r> {
    async fn new(rig: &'r Rig) -> anyhow::Result<Self> {
        let insert = query("INSERT INTO products (id, name) VALUES (?, 'old'), (?, 'old')");
        insert.bind(ITEM).bind(BYSTANDER).execute(&rig.mysql).await?;
        // Stockade caches only once the binlog is being read, so this instance is its reader.
        let consumer = Node::start(rig, Lane::Consumer, true).await?;
        cached(&consumer, BYSTANDER).await;
        let (a, b) =
            tokio::try_join!(Node::start(rig, Lane::A, false), Node::start(rig, Lane::B, false))?;
        tokio::join!(cached(&a, BYSTANDER), cached(&b, BYSTANDER));
        Ok(Self { rig, a, b, consumer })
    }

    async fn reader_in_the_gap(&self) -> anyhow::Result<Outcome> {
        let (write, commit) = self.read_before_the_commit().await?;
        self.rig.step("Lets the commit through");
        drop(commit);
        write.await??;
        watch(self.rig, &self.b, "new").await
    }

    async fn slow_reader(&self, stall: Duration) -> anyhow::Result<Outcome> {
        let mut load = self.b.after_load();
        self.rig.timeline.record(Lane::B, Tone::Plain, "GET, with nothing cached");
        let read = tokio::spawn(api::once(get(&self.b.api, ITEM)));
        load.sprung().await;
        self.rig.step("Holds the row that MySQL has read for B");

        // On a busy machine any step may be late, so the order doesn't rest on the clock alone. A
        // long stall waits for every delete, and the delayed delete waits for a short stall.
        let (double, short) = (self.rig.subject == DOUBLE_DELETE, stall < DELETE_DELAY);
        let delayed_delete = (double && short).then(|| {
            drop(self.a.redis.trap("DEL", Fate::HoldRequest));
            self.a.redis.trap("DEL", Fate::HoldRequest)
        });
        let owed = self.changes_to_the_entry() + if double && !short { 2 } else { 1 };
        self.write(&self.a, "new").await??;
        let written = Instant::now();
        sleep(stall).await;
        eventually(async || self.changes_to_the_entry() >= owed).await;
        self.rig.step(format!("Lets the row through, {} after the write", Span(written.elapsed())));
        drop(load);

        let answer = read.await??;
        ensure!(answer.body["name"] == "old" && answer.layer == "fwd=miss", "not a slow fill");
        drop(delayed_delete);
        self.rig.timeline.record(Lane::B, Tone::Plain, describe(&answer));
        watch(self.rig, &self.b, "new").await
    }

    async fn two_writers(&self) -> anyhow::Result<Outcome> {
        let mut committed = self.a.after_commit();
        let first = self.write(&self.a, "first");
        committed.sprung().await;
        self.stored("first").await?;
        self.rig.step("Holds MySQL's answer to A's commit");
        self.write(&self.b, "second").await??;
        self.stored("second").await?;
        self.read().await?;
        self.rig.step("Lets A go on");
        drop(committed);
        first.await??;
        watch(self.rig, &self.b, "second").await
    }

    async fn crash(&mut self) -> anyhow::Result<Outcome> {
        let mut committed = self.a.after_commit();
        let (_write, commit) = self.read_before_the_commit().await?;
        self.rig.step("Lets the commit through, and holds MySQL's answer");
        drop(commit);
        committed.sprung().await;
        self.stored("new").await?;
        self.a.kill().await;
        watch(self.rig, &self.b, "new").await
    }

    async fn failed_delete(&self) -> anyhow::Result<Outcome> {
        let (write, commit) = self.read_before_the_commit().await?;
        let cut = |cut| [&self.a, &self.consumer].map(|node| node.redis.cut(cut));
        cut(true);
        self.rig.step("Cuts A and the consumer off from the cache, and lets the commit through");
        drop(commit);
        // A may spend a while on retries before it answers, and readers don't wait for that.
        self.stored("new").await?;
        let outage = async {
            sleep(OUTAGE).await;
            let written = write.await;
            // As with the slow reader: the outage is meant to outlast a delayed delete.
            let gave_up = || self.a.notes().iter().any(|note| note.text == GAVE_UP);
            eventually(async || self.rig.subject != DOUBLE_DELETE || gave_up()).await;
            cut(false);
            self.rig.step("Restores the links");
            written?
        };
        Ok(tokio::try_join!(watch(self.rig, &self.b, "new"), outage)?.0)
    }

    async fn dead_consumer(&mut self) -> anyhow::Result<Outcome> {
        self.consumer.kill().await;
        self.write(&self.a, "new").await??;
        watch(self.rig, &self.b, "new").await
    }

    async fn change_in_sql(&self) -> anyhow::Result<Outcome> {
        self.rig.step("Runs UPDATE products SET name = 'new'");
        let update = query("UPDATE products SET name = 'new' WHERE id = ?").bind(ITEM);
        update.execute(&self.rig.mysql).await?;
        self.rig.timeline.record(Lane::MySql, Tone::Plain, "Has \"new\"");
        watch(self.rig, &self.b, "new").await
    }

    /// A writes, as far as its commit, and B reads. On a busy product, that is every write.
    async fn read_before_the_commit(&self) -> anyhow::Result<(Pending<()>, Trap)> {
        let mut commit = self.a.before_commit();
        let write = self.write(&self.a, "new");
        commit.sprung().await;
        self.rig.step("Holds A's commit");
        cached(&self.b, ITEM).await;
        self.read().await?;
        ensure!(!write.is_finished(), "the write didn't wait for its commit");
        Ok((write, commit))
    }

    async fn read(&self) -> anyhow::Result<()> {
        let answer = api::insist(get(&self.b.api, ITEM)).await?;
        self.rig.timeline.record(Lane::B, Tone::Plain, describe(&answer));
        Ok(())
    }

    fn write(&self, node: &Node, name: &str) -> Pending<()> {
        let (timeline, lane) = (self.rig.timeline.clone(), node.lane);
        let product = json!({"name": name, "price_minor": 100, "currency": "EUR"});
        let request = node.api.request(Method::PUT, &format!("products/{ITEM}")).json(&product);
        timeline.record(lane, Tone::Plain, format!("PUT {name:?}"));
        tokio::spawn(async move {
            let status = api::once(request).await?.status;
            timeline.record(lane, Tone::Plain, format!("PUT answers {status}"));
            Ok(())
        })
    }

    /// Waits until MySQL shows this name. It doesn't pause, since staleness is timed from then.
    async fn stored(&self, name: &str) -> anyhow::Result<()> {
        let row = || query_scalar::<_, String>("SELECT name FROM products WHERE id = ?").bind(ITEM);
        let began = Instant::now();
        while row().fetch_one(&self.rig.mysql).await? != name {
            ensure!(began.elapsed() < COMMIT_WITHIN, "the write never committed");
        }
        self.rig.timeline.record(Lane::MySql, Tone::Plain, format!("Has {name:?}"));
        Ok(())
    }

    fn changes_to_the_entry(&self) -> usize {
        let key = format!("product:{ITEM}");
        self.rig.timeline.count(|event| event.tone == Tone::Command && event.text.contains(&key))
    }
}

/// Reads a product until the answer comes from a cache.
async fn cached(node: &Node, id: &str) {
    let is_hit = |answer: api::Answer| answer.layer.starts_with("hit");
    eventually(async || api::once(get(&node.api, id)).await.is_ok_and(is_hit)).await;
}
