//! Keeps each shard linked to its primary. Every node is looked at on a schedule of its own, so one
//! that hangs holds up no other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use redis::RedisResult;
use tokio::task::JoinSet;

use super::Redis;
use super::link::{LEASE, Link};
use super::node::{Connection, in_time, is_refusal};
use super::topology::{Address, Deployment, Sight, Topology};
use crate::store::keys::Shard;

const LOOK_EVERY: Duration = Duration::from_millis(200);

struct Look {
    address: Address,
    asked: Instant,
    found: RedisResult<(Arc<Connection>, Sight)>,
}

pub struct Watch {
    deployment: Arc<Deployment>,
    redis: Redis,
    /// The latest look at each node that matters; `None` until the first is over.
    nodes: BTreeMap<Address, Option<Look>>,
    looking: JoinSet<Look>,
}

impl Watch {
    /// Returns once every shard is linked, or every node has been looked at.
    pub async fn start(deployment: Deployment, redis: Redis) -> anyhow::Result<Self> {
        let (nodes, looking) = Default::default();
        let mut watch = Self { deployment: deployment.into(), redis, nodes, looking };
        watch.meet(watch.deployment.listed.clone());
        while watch.redis.primaries().is_err() && watch.nodes.values().any(Option::is_none) {
            watch.step().await;
        }
        let refusal = watch.failures().find(|(_, error)| is_refusal(error));
        if let (Err(_), Some(((host, port), error))) = (watch.redis.primaries(), refusal) {
            bail!("can't use Redis at {host}:{port}: {error}");
        }
        watch.report();
        Ok(watch)
    }

    pub async fn keep_watching(mut self) {
        loop {
            self.step().await;
            self.report();
        }
    }

    async fn step(&mut self) {
        let look = self.looking.join_next().await.expect("the listed nodes are always watched");
        let look = look.expect("a look doesn't panic");
        let address = look.address.clone();
        let connection = look.found.as_ref().ok().map(|(connection, _)| connection.clone());
        self.nodes.insert(address.clone(), Some(look));

        let mut wanted = self.deployment.listed.clone();
        for (_, _, sight) in self.sights() {
            wanted.extend(sight.voters.iter().chain(sight.names.iter().flatten()).cloned());
        }
        // While nothing answers, nobody is forgotten: the listed nodes may be gone for good.
        if wanted.contains(&address) || self.sights().next().is_none() {
            self.look_at(address, connection, LOOK_EVERY);
        } else {
            self.nodes.remove(&address);
        }
        self.meet(wanted);
        self.link_shards();
    }

    fn meet(&mut self, addresses: BTreeSet<Address>) {
        for address in addresses {
            if !self.nodes.contains_key(&address) {
                self.nodes.insert(address.clone(), None);
                self.look_at(address, None, Duration::ZERO);
            }
        }
    }

    fn look_at(&mut self, address: Address, kept: Option<Arc<Connection>>, pause: Duration) {
        let deployment = self.deployment.clone();
        self.looking.spawn(async move {
            tokio::time::sleep(pause).await;
            let mut asked = Instant::now();
            let found = async {
                let connection = match kept.filter(|kept| !kept.is_cut()) {
                    Some(kept) => kept,
                    None => Connection::open(deployment.login_at(&address)).await?,
                };
                asked = Instant::now();
                let sight = in_time(deployment.look(&address, &connection)).await;
                Ok((connection.clone(), sight.inspect_err(|_| connection.cut())?))
            };
            let found = found.await;
            Look { address, asked, found }
        });
    }

    fn link_shards(&self) {
        let voters: BTreeSet<_> = self.sights().flat_map(|(_, _, sight)| &sight.voters).collect();
        let (mut links, now) = (self.redis.links.write(), Instant::now());
        for shard in Shard::all() {
            let votes = self.sights().filter(|(voter, ..)| voters.contains(voter));
            let votes =
                votes.filter_map(|(_, asked, sight)| Some((sight.names[shard.0].as_ref()?, asked)));
            let link = elect(votes.collect(), voters.len()).and_then(|(address, confirmed)| {
                let (_, seen, sight) = self.sights().find(|(node, ..)| *node == address)?;
                let has_rivals = !matches!(self.deployment.topology, Topology::Standalone);
                let (primary, confirmed) =
                    (sight.primary.clone()?, has_rivals.then_some(confirmed.min(seen)));
                // A primary that is deposed comes back only under another identity.
                let same = links[shard.0].as_ref().filter(|old| *old.node() == primary.identity);
                let elected = same.map_or(now, |old| old.elected);
                let since = same.filter(|old| old.is_live()).map_or(now, |old| old.since);
                Some(Link { primary, elected, since, confirmed, revoked: false })
            });
            match (link, &mut links[shard.0]) {
                (None, Some(old)) => old.revoked = true,
                (link, place) => *place = link,
            }
        }
    }

    fn report(&self) {
        let why = |_| match self.failures().next() {
            Some(((host, port), error)) => format!("{host}:{port}: {error}"),
            None => format!("no majority has named a working primary within {LEASE:?}"),
        };
        self.redis.health.report(&self.redis.primaries().map_err(why));
    }

    fn sights(&self) -> impl Iterator<Item = (&Address, Instant, &Sight)> {
        let looks = self.nodes.values().flatten();
        looks.filter_map(|look| Some((&look.address, look.asked, &look.found.as_ref().ok()?.1)))
    }

    fn failures(&self) -> impl Iterator<Item = (&Address, &redis::RedisError)> {
        let looks = self.nodes.values().flatten();
        looks.filter_map(|look| Some((&look.address, look.found.as_ref().err()?)))
    }
}

/// The node that more than half of the voters name, and the time since which that many have.
fn elect<N: Eq + Copy>(mut votes: Vec<(N, Instant)>, voters: usize) -> Option<(N, Instant)> {
    votes.sort_by_key(|(_, asked)| std::cmp::Reverse(*asked));
    let completes_a_majority = |&last: &usize| {
        votes[..=last].iter().filter(|(node, _)| *node == votes[last].0).count() > voters / 2
    };
    (0..votes.len()).find(completes_a_majority).map(|last| votes[last])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_majority_is_as_old_as_its_oldest_needed_vote() {
        let now = Instant::now();
        let at = |second| now + Duration::from_secs(second);
        assert_eq!(elect(vec![('a', at(1)), ('a', at(3)), ('a', at(2))], 3), Some(('a', at(2))));
        assert_eq!(elect(vec![('a', at(1)), ('b', at(3)), ('a', at(2))], 3), Some(('a', at(1))));
        assert_eq!(elect(vec![('a', at(1)), ('b', at(2))], 3), None);
        assert_eq!(elect(vec![('a', at(1)), ('a', at(2))], 4), None);
    }
}
