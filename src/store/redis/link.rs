//! A shard's way to its primary, and for how long it may be used.
//!
//! A primary that has been replaced may not know it, and go on accepting writes. So under Sentinel
//! and Cluster a link is a lease: it ends unless a majority keeps naming its node. Two majorities
//! overlap, so one lease after anyone has seen a new primary named, nobody is using the old one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::ConnectionInfo;
use redis::aio::MultiplexedConnection;

use super::node::Primary;

pub const LEASE: Duration = Duration::from_millis(900);

#[derive(Clone)]
pub struct Link {
    pub(super) primary: Primary,
    /// When the shard was first linked to a node of this identity, and when last after a break.
    pub(super) elected: Instant,
    pub(super) since: Instant,
    /// When the node was last both named by a majority and looked at. `None` for a standalone
    /// server, which has no rival.
    pub(super) confirmed: Option<Instant>,
    /// The shard has no working primary now. The link is kept only to compare the next one with.
    pub(super) revoked: bool,
}

impl Link {
    /// Made of the node's run id and replication id. With other ones, it may have other data.
    pub fn node(&self) -> &Arc<str> {
        &self.primary.identity
    }

    /// Whether every instance has left the primary before this one. Until then a delete may still
    /// go there, and miss what is cached here.
    pub fn is_unrivalled(&self) -> bool {
        self.confirmed.is_none() || self.elected.elapsed() >= LEASE
    }

    pub(super) fn is_live(&self) -> bool {
        !self.revoked
            && !self.primary.connection.is_cut()
            && self.confirmed.is_none_or(|at| at.elapsed() < LEASE)
    }

    pub(super) fn cut(&self) {
        self.primary.connection.cut();
    }

    pub(super) fn connection(&self) -> MultiplexedConnection {
        self.primary.connection.shared.clone()
    }

    pub(super) fn address(&self) -> &ConnectionInfo {
        &self.primary.connection.address
    }
}
