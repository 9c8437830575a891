//! The faults: which strike in what order, and how each is done and undone.

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use stockade_lab::harness::{Proxy, RedisServer, Topology, eventually};
use tokio::time::sleep;

use crate::history::Micros;
use crate::load::Load;
use crate::rig::Rig;

/// Longer than MySQL leaves its locks to a silent instance, and than the cache trusts a silent link.
const LONG: Duration = Duration::from_millis(3_500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    /// SIGKILL, and a new process afterwards
    InstanceKilled,
    /// SIGSTOP, then SIGCONT
    InstanceFrozen,
    /// A third of the answers never reach their clients
    AnswersLost,
    /// SIGKILL. It comes back empty, or with the snapshot of an earlier fault
    RedisKilled,
    RedisFrozen,
    /// FLUSHALL
    RedisWiped,
    /// A restart from a snapshot that is a moment old
    RedisRolledBack,
    /// It refuses writes
    RedisFull,
    /// It is full, and drops keys at random
    RedisEvicting,
    /// The primary is killed, and a replica takes over
    RedisFailedOver,
    RedisLinkCut,
    RedisLinkSlowed,
    /// Redis runs the commands, and its replies are lost
    RedisRepliesLost,
    /// SIGKILL, then crash recovery
    MysqlKilled,
    MysqlLinkCut,
    MysqlLinkSlowed,
    MysqlRepliesLost,
}

impl Kind {
    pub fn is_of_redis(self) -> bool {
        (Self::RedisKilled..=Self::RedisRepliesLost).contains(&self)
    }

    pub fn is_of_mysql(self) -> bool {
        self >= Self::MysqlKilled
    }

    pub fn is_possible_on(self, topology: Topology) -> bool {
        topology == Topology::Standalone
            || !(Self::RedisLinkCut..=Self::RedisRepliesLost).contains(&self)
    }
}

pub struct Strike {
    pub kind: Kind,
    length: Duration,
    instance: usize,
    /// A fault of a link is that of every instance's.
    everywhere: bool,
    /// Of each message on a slowed link.
    delay: Duration,
}

/// Deals the kinds like cards, so that each comes once before any comes again.
pub fn plan(seed: u64, kinds: &[Kind], instances: usize) -> impl Iterator<Item = Strike> {
    let (mut rng, mut deck) = (SmallRng::seed_from_u64(seed), Vec::new());
    std::iter::from_fn(move || {
        if deck.is_empty() {
            deck = kinds.to_vec();
            deck.shuffle(&mut rng);
        }
        let brief = Duration::from_millis(rng.random_range(300..1_300));
        Some(Strike {
            kind: deck.pop()?,
            length: if rng.random_ratio(1, 10) { LONG } else { brief },
            instance: rng.random_range(0..instances),
            everywhere: rng.random_ratio(1, 2),
            delay: Duration::from_millis(rng.random_range(10..300)),
        })
    })
}

impl Strike {
    /// Returns when the fault is over, with the time at which it began.
    pub async fn run(&self, rig: &mut Rig, load: &Load) -> Micros {
        let successor = self.prepare(rig).await;
        let struck = load.now();
        match self.kind {
            Kind::InstanceKilled => {
                rig.instances[self.instance].kill().await;
                sleep(self.length).await;
                rig.instances[self.instance] = rig.launch(self.instance).await;
                let mut instances = load.instances.borrow_mut();
                let run = instances.iter().map(|(run, _)| run + 1).max().unwrap_or(0);
                instances[self.instance] = (run, rig.instances[self.instance].address.clone());
            }
            Kind::InstanceFrozen => self.freeze(|it| rig.instances[self.instance].signal(it)).await,
            Kind::AnswersLost => self.switch(|on| load.losing_answers.set(on)).await,
            Kind::RedisKilled => {
                rig.redis.kill().await;
                sleep(self.length).await;
                rig.redis.restart().await;
            }
            Kind::RedisFrozen => self.freeze(|signal| rig.redis.signal(signal)).await,
            Kind::RedisWiped => rig.redis.run(&["FLUSHALL"]).await,
            Kind::RedisRolledBack => rig.redis.restart().await,
            Kind::RedisFull => self.fill(&rig.redis, "noeviction", 1).await,
            Kind::RedisEvicting => {
                let memory: redis::InfoDict = rig.redis.run(&["INFO", "memory"]).await;
                let used_bytes: u64 = memory.get("used_memory").unwrap_or(0);
                self.fill(&rig.redis, "allkeys-random", used_bytes * 9 / 10).await;
            }
            Kind::RedisFailedOver => match successor {
                Some(successor) => {
                    rig.redis.kill().await;
                    rig.redis_links.iter().for_each(|link| link.redirect(&successor.address()));
                    rig.redis = successor;
                }
                None => rig.redis.fail_over().await,
            },
            Kind::MysqlKilled => rig.restart_mysql().await,
            Kind::RedisLinkCut | Kind::MysqlLinkCut => self.on_links(rig, Proxy::cut).await,
            Kind::RedisLinkSlowed | Kind::MysqlLinkSlowed => {
                self.on_links(rig, |link, on| link.slow(self.delay * on.into())).await;
            }
            Kind::RedisRepliesLost | Kind::MysqlRepliesLost => {
                self.on_links(rig, Proxy::lose_replies).await;
            }
        }
        struck
    }

    /// Makes the copy of Redis that a fault goes back to, and lets it fall behind. Returns the
    /// replica that is to follow a standalone server.
    async fn prepare(&self, rig: &Rig) -> Option<RedisServer> {
        let successor = match self.kind {
            Kind::RedisRolledBack => {
                rig.redis.run::<()>(&["SAVE"]).await;
                None
            }
            Kind::RedisFailedOver if rig.redis.topology == Topology::Standalone => {
                let (replica, primary) = (RedisServer::start().await, rig.redis.address());
                let (host, port) = primary.split_once(':')?;
                replica.run::<()>(&["REPLICAOF", host, port]).await;
                eventually(async || replica.nodes[0].is_following().await).await;
                replica.run::<()>(&["REPLICAOF", "NO", "ONE"]).await;
                Some(replica)
            }
            _ => return None,
        };
        sleep(self.length).await;
        successor
    }

    async fn switch(&self, set: impl Fn(bool)) {
        set(true);
        sleep(self.length).await;
        set(false);
    }

    async fn freeze(&self, signal: impl Fn(&str)) {
        self.switch(|on| signal(if on { "STOP" } else { "CONT" })).await;
    }

    async fn on_links(&self, rig: &Rig, set: impl Fn(&Proxy, bool)) {
        let links = if self.kind.is_of_redis() { &rig.redis_links } else { &rig.mysql_links };
        let links = if self.everywhere { links } else { &links[self.instance..=self.instance] };
        self.switch(|on| links.iter().for_each(|link| set(link, on))).await;
    }

    async fn fill(&self, redis: &RedisServer, policy: &str, bytes: u64) {
        let limit = async |policy, bytes: u64| {
            let bytes = bytes.to_string();
            let command = ["CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", &bytes];
            redis.run::<()>(&command).await;
        };
        limit(policy, bytes).await;
        sleep(self.length).await;
        limit("noeviction", 0).await;
    }
}
