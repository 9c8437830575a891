//! The gate in Redis: a count of each level's available units, taken by GET, check and DECRBY.
//!
//! It lets about as many requests through to the ledger's row lock as there are units. It decides
//! nothing: a wrong gate sends a request the slower way, and is set right behind it.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use futures_util::future::join_all;

use super::model::{Level, LevelKey};
use super::request::Cart;
use crate::store::Stores;
use crate::store::keys::Shard;
use crate::store::redis::{Script, script};

static ADMIT: Script = script!("stock/admit.lua");
static SETTLE: Script = script!("stock/settle.lua");

const TTL_SECONDS: u32 = 24 * 60 * 60;
/// For this long a level that has been shut, or emptied by a recount, may still be locked for nothing.
pub const GRANTS_LAST: Duration = Duration::from_millis(50);
/// Wanting this many of one level makes a batch a crowd.
const CROWD_UNITS: i64 = 32;

#[derive(Clone)]
pub struct Gate(pub Stores);

/// The units that the gate has given this instance, to be handed out in the order of arrival.
#[derive(Default)]
pub struct Grants {
    units: HashMap<LevelKey, i64>,
    /// Those of which a crowd got nothing.
    shut: HashSet<LevelKey>,
    taken: Option<Instant>,
}

impl Grants {
    /// Asks the gate, unless its last answer to a crowd covers the carts.
    pub async fn cover<'c>(&mut self, gate: &Gate, carts: impl Iterator<Item = &'c Cart>) {
        let mut wanted = HashMap::<&LevelKey, i64>::default();
        for line in carts.flat_map(|cart| cart.lines.iter()) {
            let units = wanted.entry(&line.level).or_default();
            *units = units.saturating_add(line.quantity);
        }
        let is_known = |(level, units): (&&LevelKey, &i64)| {
            self.shut.contains(*level) || self.units.get(*level).is_some_and(|left| left >= units)
        };
        if self.taken.is_some_and(|taken| taken.elapsed() < GRANTS_LAST)
            && wanted.iter().all(is_known)
        {
            return;
        }
        let units = gate.take(&wanted).await;
        let shut = wanted
            .into_iter()
            .filter(|(level, wanted)| *wanted >= CROWD_UNITS && units.get(*level) == Some(&0));
        let shut = shut.map(|(level, _)| level.clone()).collect();
        *self = Self { units, shut, taken: Some(Instant::now()) };
    }

    pub fn admit(&mut self, cart: &Cart) -> bool {
        let covered = |line: &super::Line| {
            self.units.get(&line.level).is_some_and(|&left| left >= line.quantity)
        };
        let admitted = cart.lines.iter().all(covered);
        if admitted {
            for line in cart.lines.iter() {
                self.units.entry(line.level.clone()).and_modify(|left| *left -= line.quantity);
            }
        }
        admitted
    }
}

/// The gate knows neither users nor times, so for a SKU whose rules need those it stays shut, and
/// the read behind it does the shielding.
fn units(level: &Level) -> i64 {
    if level.rules.can_refuse() { 0 } else { level.sellable() }
}

impl Gate {
    /// Takes the units, as far as they are there. Without Redis, nothing is granted.
    async fn take(&self, wanted: &HashMap<&LevelKey, i64>) -> HashMap<LevelKey, i64> {
        let calls = Shard::split(wanted, |(level, _)| Shard::of(&level.sku)).map(
            |(shard, wanted)| async move {
                let mut call = ADMIT.arg(CROWD_UNITS);
                for (level, units) in &wanted {
                    call.key(self.key(shard, level)).arg(units);
                }
                let granted: Vec<i64> = self.0.redis.run(&call).await.unwrap_or_default();
                wanted.into_iter().map(|(&level, _)| level.clone()).zip(granted)
            },
        );
        join_all(calls).await.into_iter().flatten().collect()
    }

    /// Sets gates from levels just read or committed, without making anyone wait for it.
    pub fn settle(&self, levels: impl IntoIterator<Item = Level>) {
        let (gate, levels) = (self.clone(), Vec::from_iter(levels));
        self.0.tasks.spawn(async move {
            gate.set(&levels, "create").await;
        });
    }

    /// Sets those of the gates that exist and differ, and says how many did.
    pub async fn repair(&self, levels: &[Level]) -> u64 {
        self.set(levels, "repair").await
    }

    async fn set(&self, levels: &[Level], mode: &str) -> u64 {
        let calls = Shard::split(levels, |level| Shard::of(&level.key.sku)).map(
            |(shard, levels)| async move {
                let mut call = SETTLE.prepare_invoke();
                call.arg(TTL_SECONDS).arg(mode);
                for level in levels {
                    call.key(self.key(shard, &level.key)).arg(units(level));
                }
                self.0.redis.run::<u64>(&call).await.unwrap_or(0)
            },
        );
        join_all(calls).await.into_iter().sum()
    }

    fn key(&self, shard: Shard, level: &LevelKey) -> String {
        self.0.keys.key(shard, "gate", &[level.location.as_str(), level.sku.as_str()])
    }
}
