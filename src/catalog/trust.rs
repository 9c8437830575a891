//! Whether the cache may be believed. It may only while each way in which invalidations arrive
//! has lately shown that it works; otherwise reads go to MySQL. So a fault costs speed, and
//! staleness stays bounded without anyone having to notice the fault.

use std::time::{Duration, Instant};

use parking_lot::RwLock;

/// A way in which invalidations arrive.
#[derive(Clone, Copy)]
pub enum Source {
    /// Other instances' deletes, pushed by Redis.
    Push,
    /// Deletes that a writer failed to make, from the outbox.
    Outbox,
    /// Changes made in SQL.
    Binlog,
}

impl Source {
    /// The longest that a missed invalidation from here may go unnoticed.
    fn grace(self) -> Duration {
        Duration::from_millis(match self {
            Self::Push | Self::Outbox => 900,
            Self::Binlog => 4_500,
        })
    }
}

pub struct Trust(RwLock<State>);

struct State {
    /// By source. `None` for one that isn't in use.
    until: [Option<Instant>; 3],
    doubted_at: Instant,
}

impl Trust {
    pub fn new(binlog: bool) -> Self {
        let now = Instant::now();
        Self(RwLock::new(State {
            until: [Some(now), Some(now), binlog.then_some(now)],
            doubted_at: now,
        }))
    }

    pub fn holds(&self, now: Instant) -> bool {
        self.0.read().until.iter().flatten().all(|until| now < *until)
    }

    pub fn holds_for(&self, source: Source) -> bool {
        self.0.read().until[source as usize].is_none_or(|until| Instant::now() < until)
    }

    /// Every invalidation that this source owed at `as_of` has been made.
    pub fn renew(&self, source: Source, as_of: Instant) {
        let mut state = self.0.write();
        if as_of >= state.doubted_at
            && let Some(until) = &mut state.until[source as usize]
        {
            *until = (as_of + source.grace()).max(*until);
        }
    }

    /// One of our own deletes failed. Only a pass over the outbox that starts after now makes up for it.
    pub fn doubt(&self) {
        let mut state = self.0.write();
        state.doubted_at = Instant::now();
        state.until[Source::Outbox as usize] = Some(state.doubted_at);
    }
}
