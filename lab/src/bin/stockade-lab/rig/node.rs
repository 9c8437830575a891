//! One process of the subject, which reaches both stores through proxies.

use stockade_lab::harness::{Fate, Instance, Proxy, Trap};

use super::{Api, Rig, Subject};
use crate::recipes::Note;
use crate::timeline::{Lane, Timeline, Tone};

pub struct Node {
    pub api: Api,
    pub lane: Lane,
    pub redis: Proxy,
    /// Two in a row, so that one request can be held on its way in and again on its way out.
    mysql: [Proxy; 2],
    subject: Subject,
    process: Instance,
    timeline: Timeline,
}

impl Node {
    /// `background` gives a recipe's process the consumer or the flush. Stockade's all have them.
    pub async fn start(rig: &Rig, lane: Lane, background: bool) -> anyhow::Result<Self> {
        let far = Proxy::to(rig.mysql_address()).await;
        let mysql = [Proxy::to(&far.address).await, far];
        let redis = Proxy::to(&rig.redis.address()).await;
        let database_url = rig.database_url.replace(rig.mysql_address(), &mysql[0].address);
        let process = Instance::start(rig.subject.command("serve").envs([
            ("STOCKADE_DATABASE_URL", database_url),
            ("STOCKADE_REDIS_URL", format!("redis://{}", redis.address)),
            ("LAB_QUEUE_URL", rig.redis.url()),
            ("LAB_BACKGROUND", background.to_string()),
        ]))
        .await;
        let api = Api::at(&process.address)?;
        Ok(Self {
            api,
            lane,
            redis,
            mysql,
            subject: rig.subject,
            process,
            timeline: rig.timeline.clone(),
        })
    }

    /// Stops the next commit before MySQL sees it.
    pub fn before_commit(&self) -> Trap {
        self.mysql[0].trap(self.subject.commit_text(), Fate::HoldRequest)
    }

    /// Lets the next commit through, and stops MySQL's answer.
    pub fn after_commit(&self) -> Trap {
        self.mysql[1].trap(self.subject.commit_text(), Fate::HoldReply)
    }

    /// Lets MySQL read the product, and stops the row on its way back.
    pub fn after_load(&self) -> Trap {
        self.mysql[1].trap(self.subject.load_text(), Fate::HoldReply)
    }

    /// Whatever a trap was holding is lost with the process.
    pub async fn kill(&mut self) {
        self.process.kill().await;
        self.mysql.iter().for_each(|proxy| proxy.cut(true));
        self.timeline.record(self.lane, Tone::Bad, "Killed with SIGKILL");
    }

    /// What a recipe has said of its own steps.
    pub fn notes(&self) -> Vec<Note> {
        self.process.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        for Note { time, text } in self.notes() {
            self.timeline.record_at(time, self.lane, Tone::Note, text);
        }
    }
}
