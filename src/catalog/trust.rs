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
    /// Pushes for rows of the outbox that came and went unseen. Only the copies in memory need them.
    UnseenRows,
}

impl Source {
    /// The longest that a missed invalidation from here may go unnoticed.
    fn grace(self) -> Duration {
        Duration::from_millis(match self {
            Self::Push | Self::Outbox | Self::UnseenRows => 900,
            // Its invalidations travel by push, so the two add up.
            Self::Binlog => 4_000,
        })
    }
}

/// By source. `None` for one that isn't in use.
pub struct Trust(RwLock<[Option<Standing>; 4]>);

#[derive(Clone, Copy)]
struct Standing {
    until: Instant,
    doubted_at: Instant,
}

impl Trust {
    pub fn new(binlog: bool) -> Self {
        let now = Instant::now();
        let unproven = Some(Standing { until: now, doubted_at: now });
        Self(RwLock::new([unproven, unproven, unproven.filter(|_| binlog), unproven]))
    }

    pub fn holds_in_redis(&self, now: Instant) -> bool {
        Self::all_hold(&self.0.read()[..Source::UnseenRows as usize], now)
    }

    pub fn holds_in_memory(&self, now: Instant) -> bool {
        Self::all_hold(&*self.0.read(), now)
    }

    fn all_hold(sources: &[Option<Standing>], now: Instant) -> bool {
        sources.iter().flatten().all(|source| now < source.until)
    }

    pub fn holds_for(&self, source: Source) -> bool {
        self.0.read()[source as usize].is_none_or(|source| Instant::now() < source.until)
    }

    /// Every invalidation that this source owed at `as_of` has been made.
    pub fn renew(&self, source: Source, as_of: Instant) {
        if let Some(standing) = &mut self.0.write()[source as usize]
            && as_of >= standing.doubted_at
        {
            standing.until = standing.until.max(as_of + source.grace());
        }
    }

    /// The source is known to have missed something. Only a check that starts after now makes up for it.
    pub fn doubt(&self, source: Source) {
        if let Some(standing) = &mut self.0.write()[source as usize] {
            let now = Instant::now();
            *standing = Standing { until: now, doubted_at: now };
        }
    }
}
