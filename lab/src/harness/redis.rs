//! A Redis of one's own: a single server, or the real processes of Sentinel or Cluster.

use std::collections::HashMap;

use futures_util::future::join_all;
use redis::FromRedisValue;

use super::{Certificates, RedisNode, eventually, free_port};

/// The name under which the sentinels know the primary.
const SERVICE: &str = "stockade";
/// The silence after which a node is taken to be down.
const DOWN_AFTER_MS: u32 = 2_000;
const CLUSTER_PRIMARIES: usize = 3;
const SLOTS: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Topology {
    /// One server
    Standalone,
    /// A primary, a replica and three sentinels
    Sentinel,
    /// Three primaries, with a replica each
    Cluster,
}

pub struct RedisServer {
    pub topology: Topology,
    /// Those that hold data. Each is next to its twin: 0 and 1 are a primary and its replica.
    pub nodes: Vec<RedisNode>,
    pub sentinels: Vec<RedisNode>,
    failovers: usize,
    scheme: &'static str,
}

impl RedisServer {
    pub async fn start() -> Self {
        Self::start_as(Topology::Standalone).await
    }

    pub async fn start_as(topology: Topology) -> Self {
        Self::start_with_tls(topology, None).await
    }

    /// With certificates it speaks only TLS, and asks clients for theirs.
    pub async fn start_with_tls(topology: Topology, tls: Option<&Certificates>) -> Self {
        let (nodes, sentinels) = match topology {
            Topology::Standalone => (1, 0),
            Topology::Sentinel => (2, 3),
            Topology::Cluster => (2 * CLUSTER_PRIMARIES, 0),
        };
        let make = |count| std::iter::repeat_with(|| RedisNode::new(tls)).take(count).collect();
        let mut server = Self {
            topology,
            nodes: make(nodes),
            sentinels: make(sentinels),
            failovers: 0,
            scheme: if tls.is_some() { "rediss" } else { "redis" },
        };
        // Only `SAVE` writes a snapshot: a replica's first sync doesn't.
        for node in &server.nodes {
            node.configure("save ''\nrepl-diskless-sync-delay 0\nrepl-diskless-load swapdb");
        }
        match topology {
            Topology::Standalone => {}
            Topology::Sentinel => server.introduce_sentinels(),
            Topology::Cluster => server.introduce_cluster(),
        }
        server.revive().await;
        server
    }

    /// Written out ahead, since finding each other would take them seconds.
    fn introduce_sentinels(&mut self) {
        let [primary, replica] = [0, 1].map(|node| self.nodes[node].port);
        for sentinel in &self.sentinels {
            sentinel.configure(&format!(
                "sentinel myid {}\n\
                 sentinel monitor {SERVICE} 127.0.0.1 {primary} 2\n\
                 sentinel down-after-milliseconds {SERVICE} {DOWN_AFTER_MS}\n\
                 sentinel failover-timeout {SERVICE} {DOWN_AFTER_MS}\n\
                 sentinel known-replica {SERVICE} 127.0.0.1 {replica}",
                sentinel.id
            ));
            for RedisNode { port, id, .. } in
                self.sentinels.iter().filter(|it| it.id != sentinel.id)
            {
                sentinel
                    .configure(&format!("sentinel known-sentinel {SERVICE} 127.0.0.1 {port} {id}"));
            }
        }
        self.sentinels.iter_mut().for_each(|sentinel| sentinel.options.push("--sentinel".into()));
    }

    /// Likewise.
    fn introduce_cluster(&self) {
        let buses: Vec<_> = self.nodes.iter().map(|_| free_port()).collect();
        for (me, node) in self.nodes.iter().enumerate() {
            node.configure(&format!(
                "cluster-enabled yes\ncluster-port {}\ncluster-node-timeout {DOWN_AFTER_MS}\n\
                 cluster-replica-validity-factor 0\ncluster-allow-replica-migration no",
                buses[me]
            ));
            let line = |(n, other): (usize, &RedisNode)| {
                let (pair, myself) = (n / 2, if n == me { "myself," } else { "" });
                let [first, end] = [pair, pair + 1].map(|pair| pair * SLOTS / CLUSTER_PRIMARIES);
                let role = match n % 2 {
                    0 => format!("master - 0 0 {} connected {first}-{}", pair + 1, end - 1),
                    _ => format!("slave {} 0 0 {} connected", self.nodes[n - 1].id, pair + 1),
                };
                format!("{} {}@{} {myself}{role}\n", other.id, other.address(), buses[n])
            };
            let lines: String = self.nodes.iter().enumerate().map(line).collect();
            let epochs = format!("vars currentEpoch {CLUSTER_PRIMARIES} lastVoteEpoch 0\n");
            node.write("nodes.conf", &(lines + &epochs));
        }
    }

    /// Of a standalone server, which alone can stand behind one proxy.
    pub fn address(&self) -> String {
        assert_eq!(self.topology, Topology::Standalone, "there is more than one address");
        self.nodes[0].address()
    }

    /// For `STOCKADE_REDIS_URL`.
    pub fn url(&self) -> String {
        let scheme = self.scheme;
        let list =
            |nodes: &[RedisNode]| Vec::from_iter(nodes.iter().map(RedisNode::address)).join(",");
        match self.topology {
            Topology::Standalone => format!("{scheme}://{}", self.address()),
            Topology::Sentinel => {
                format!("{scheme}+sentinel://{}/{SERVICE}", list(&self.sentinels))
            }
            Topology::Cluster => format!("{scheme}+cluster://{}", list(&self.nodes)),
        }
    }

    /// Kills every node that holds data, so that none can take over.
    pub async fn kill(&mut self) {
        join_all(self.nodes.iter_mut().map(RedisNode::kill)).await;
    }

    /// Comes back with what the last `SAVE` wrote, or empty.
    pub async fn restart(&mut self) {
        self.kill().await;
        self.revive().await;
    }

    /// To every node that holds data.
    pub fn signal(&self, name: &str) {
        self.nodes.iter().for_each(|node| node.signal(name));
    }

    /// Kills a primary (in a cluster, each in turn), waits for its replica to be promoted, and
    /// brings it back as a replica. A standalone server's only successor is itself, restarted.
    pub async fn fail_over(&mut self) {
        if self.topology == Topology::Standalone {
            return self.restart().await;
        }
        self.settled().await;
        let primaries = self.primaries().await;
        let primary = primaries[self.failovers % primaries.len()];
        self.failovers += 1;
        self.nodes[primary].kill().await;
        self.replaced(primary).await;
        self.revive().await;
    }

    /// Waits until the twin of this node has its place.
    pub async fn replaced(&self, node: usize) {
        eventually(async || {
            self.nodes[node ^ 1].is_primary().await
                && (self.topology != Topology::Sentinel || self.elected().await == Some(node ^ 1))
        })
        .await;
    }

    /// Starts whatever isn't running, and waits until all is well.
    pub async fn revive(&mut self) {
        if self.topology == Topology::Sentinel {
            let primary = self.elected().await.unwrap_or(0);
            let port = self.nodes[primary].port.to_string();
            self.nodes[primary].options = ["--replicaof", "no", "one"].map(Into::into).into();
            self.nodes[primary ^ 1].options =
                ["--replicaof", "127.0.0.1", &port].map(Into::into).into();
        }
        for nodes in [&mut self.nodes, &mut self.sentinels] {
            join_all(nodes.iter_mut().filter(|node| !node.is_running()).map(RedisNode::start))
                .await;
        }
        self.settled().await;
    }

    /// Waits until every primary serves, and has a replica that could take over.
    pub async fn settled(&self) {
        eventually(async || {
            let well = async |(n, node): (usize, &RedisNode)| match self.topology {
                Topology::Standalone => true,
                _ if !node.is_following().await && !self.nodes[n ^ 1].is_following().await => false,
                Topology::Sentinel => node.is_following().await || self.elected().await == Some(n),
                Topology::Cluster => node.says(["CLUSTER", "INFO"], "cluster_state", "ok").await,
            };
            join_all(self.nodes.iter().enumerate().map(well)).await.into_iter().all(|well| well)
        })
        .await;
    }

    /// The primary, by the sentinel that has heard of the latest failover.
    async fn elected(&self) -> Option<usize> {
        let ask = async |sentinel: &RedisNode| {
            let view: HashMap<String, String> =
                sentinel.ask(&["SENTINEL", "MASTER", SERVICE]).await?;
            let (_, port): (String, u16) =
                sentinel.ask(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE]).await?;
            Some((view["config-epoch"].parse::<u64>().ok()?, port))
        };
        let (_, port) =
            join_all(self.sentinels.iter().map(ask)).await.into_iter().flatten().max()?;
        self.nodes.iter().position(|node| node.port == port)
    }

    /// Their places in `nodes`. It waits for one of each pair.
    pub async fn primaries(&self) -> Vec<usize> {
        if self.topology == Topology::Standalone {
            return vec![0];
        }
        let mut primaries = Vec::new();
        eventually(async || {
            let roles = join_all(self.nodes.iter().map(RedisNode::is_primary)).await;
            primaries = (0..roles.len()).filter(|&node| roles[node] && !roles[node ^ 1]).collect();
            primaries.len() == roles.len() / 2
        })
        .await;
        primaries
    }

    /// The place in `nodes` of the primary that has this key.
    pub async fn primary_of(&self, key: &str) -> usize {
        let primaries = self.primaries().await;
        let answers = primaries
            .iter()
            .map(async |&node| self.nodes[node].attempt::<bool>(&["EXISTS", key]).await);
        let owner = join_all(answers).await.iter().position(Result::is_ok);
        primaries[owner.expect("no node serves the key")]
    }

    /// Runs a command where its key is. One without a key runs on every primary, or on every node
    /// if replicas wouldn't hear of it, and gives the first one's reply.
    pub async fn run<T: FromRedisValue>(&self, command: &[&str]) -> T {
        let mut nodes = match command[0] {
            "ACL" | "CONFIG" | "SAVE" | "SCRIPT" => {
                (0..self.nodes.len()).filter(|&node| self.nodes[node].is_running()).collect()
            }
            _ => self.primaries().await,
        };
        if self.topology == Topology::Cluster {
            let find_keys = [&["COMMAND", "GETKEYS"], command].concat();
            let keys: Vec<String> =
                self.nodes[nodes[0]].attempt(&find_keys).await.unwrap_or_default();
            if let Some(key) = keys.first() {
                nodes = vec![self.primary_of(key).await];
            }
        }
        join_all(nodes.into_iter().map(|node| self.nodes[node].run(command))).await.swap_remove(0)
    }

    pub async fn keys(&self, pattern: &str) -> Vec<String> {
        let keys =
            async |node: usize| self.nodes[node].run::<Vec<String>>(&["KEYS", pattern]).await;
        join_all(self.primaries().await.into_iter().map(keys)).await.concat()
    }
}
