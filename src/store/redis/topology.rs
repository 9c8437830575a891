//! The three ways to run Redis. They differ only in who says where a shard's primary is.

use std::collections::BTreeSet;
use std::sync::Arc;

use redis::{ConnectionAddr, ConnectionInfo, FromRedisValue, InfoDict, RedisResult, Value};

use super::node::{Connection, Primary, misconfigured};
use crate::store::keys::SHARDS;

/// A host and a port.
pub type Address = (String, u16);

pub enum Topology {
    /// The one server is the primary.
    Standalone,
    /// The sentinels in the URL vote.
    Sentinel { service: String, login: Box<ConnectionInfo> },
    /// The primaries vote, on the slot of each shard.
    Cluster { slots: [u16; SHARDS] },
}

/// What `STOCKADE_REDIS_URL` says.
pub struct Deployment {
    pub topology: Topology,
    pub listed: BTreeSet<Address>,
    /// How to log in to a node that holds data.
    pub login: ConnectionInfo,
}

/// What a look at one node found.
#[derive(Default)]
pub struct Sight {
    pub primary: Option<Primary>,
    /// By shard, the node that this one takes for the primary.
    pub names: [Option<Address>; SHARDS],
    /// Those whose word counts, as far as this node knows.
    pub voters: BTreeSet<Address>,
}

impl Deployment {
    pub fn login_at(&self, address: &Address) -> ConnectionInfo {
        let login = match &self.topology {
            Topology::Sentinel { login, .. } if self.listed.contains(address) => login,
            _ => &self.login,
        };
        let mut place = login.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut place
        {
            (*host, *port) = address.clone();
        }
        // Naming the client library is a command that an ACL user would have to be granted.
        let account = login.redis_settings().clone().set_skip_set_lib_name();
        login.clone().set_addr(place).set_redis_settings(account)
    }

    pub async fn look(&self, address: &Address, node: &Arc<Connection>) -> RedisResult<Sight> {
        let all_at = |primary: &Address| Sight {
            primary: None,
            names: std::array::from_fn(|_| Some(primary.clone())),
            voters: self.listed.clone(),
        };
        match &self.topology {
            Topology::Sentinel { service, .. } if self.listed.contains(address) => {
                let mut ask = redis::cmd("SENTINEL");
                ask.arg(("GET-MASTER-ADDR-BY-NAME", service));
                let named: Option<Address> = ask.query_async(&mut node.shared.clone()).await?;
                named
                    .as_ref()
                    .map(all_at)
                    .ok_or_else(|| misconfigured("it monitors no primary of that name"))
            }
            Topology::Sentinel { .. } => {
                Ok(Sight { primary: node.as_primary(false).await?, ..Sight::default() })
            }
            Topology::Standalone => {
                // A failure, so that the next look connects anew: the name may lead elsewhere by then.
                let demoted = || std::io::Error::other("it is a replica");
                let primary = node.as_primary(false).await?.ok_or_else(demoted)?;
                Ok(Sight { primary: Some(primary), ..all_at(address) })
            }
            Topology::Cluster { slots } => look_at_cluster(slots, address, node).await,
        }
    }
}

async fn look_at_cluster(
    slots: &[u16; SHARDS],
    address: &Address,
    node: &Arc<Connection>,
) -> RedisResult<Sight> {
    let mut ask = redis::pipe();
    ask.cmd("CLUSTER").arg("INFO").cmd("CLUSTER").arg("SLOTS");
    let mut connection = node.shared.clone();
    let (primary, (info, ranges)): (_, (InfoDict, Vec<Vec<Value>>)) =
        tokio::try_join!(node.as_primary(true), ask.query_async(&mut connection))?;
    let serving = info.get::<String>("cluster_state").is_some_and(|state| state == "ok");

    let mut sight = Sight { primary: primary.filter(|_| serving), ..Sight::default() };
    for range in ranges {
        // The first slot, the last, the primary, and then its replicas.
        let (first, last, owner): (u16, u16, Vec<Value>) = leading(range, 3)?;
        let (host, port): (Option<String>, u16) = leading(owner, 2)?;
        // A node that has no name for itself is where we found it.
        let owner = (host.filter(|host| !host.is_empty()).unwrap_or(address.0.clone()), port);
        for (name, _) in
            sight.names.iter_mut().zip(slots).filter(|(_, slot)| (first..=last).contains(slot))
        {
            *name = Some(owner.clone());
        }
        sight.voters.insert(owner);
    }
    Ok(sight)
}

fn leading<T: FromRedisValue>(mut values: Vec<Value>, count: usize) -> RedisResult<T> {
    values.truncate(count);
    Ok(T::from_redis_value(Value::Array(values))?)
}
