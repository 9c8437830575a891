//! The races. Each is one script, which knows its subject only by HTTP and the public tables.

pub mod likes;
pub mod products;
mod staleness;
pub mod stock;

use std::time::{Duration, Instant};

use crate::outcome::Outcome;
use crate::rig::Rig;

/// How long MySQL is given to arrive at the right figure, and how long that must then last.
const SETTLE_WITHIN: Duration = Duration::from_secs(8);
const SETTLED_FOR: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Race {
    Product(products::Race),
    Stock(stock::Race),
    Likes(likes::Race),
}

impl Race {
    /// An error means that the steps couldn't be forced into their order, and says nothing of the
    /// subject.
    pub async fn run(self, rig: &mut Rig) -> anyhow::Result<Outcome> {
        match self {
            Self::Product(race) => products::run(rig, race).await,
            Self::Stock(race) => stock::run(rig, race).await,
            Self::Likes(race) => likes::run(rig, race).await,
        }
    }
}

/// The figure once it has stayed at `expected`, or else as it is when the time is up.
async fn settled(
    expected: i64,
    mut figure: impl AsyncFnMut() -> anyhow::Result<i64>,
) -> anyhow::Result<i64> {
    let (began, mut right_since) = (Instant::now(), None);
    loop {
        let (waited, seen) = (began.elapsed(), figure().await?);
        right_since = (seen == expected).then(|| right_since.unwrap_or(waited));
        if waited > right_since.map_or(SETTLE_WITHIN, |since| since + SETTLED_FOR) {
            return Ok(seen);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
