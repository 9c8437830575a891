//! Who has had units of a level that a crowd is being refused. A cart that isn't among them is no
//! retry, so MySQL's work for a sold-out crowd grows by the batch and not by the request.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::books::Books;
use super::history;
use super::model::{Level, LevelKey, MovementKind};
use super::request::Cart;
use crate::store::mysql::{self, Session};
use crate::value::Id;

/// Refusals of one level in one batch that make its history worth reading.
const CROWD_REFUSALS: i64 = 8;
/// Reading this many movements costs about as much as looking up one key.
const MOVEMENTS_PER_KEY: i64 = 16;
/// Movements that all levels may have in here between them.
const MOVEMENTS: i64 = 1_500_000;
const IDLE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Winners {
    levels: HashMap<LevelKey, Known>,
    hasher: foldhash::fast::RandomState,
}

struct Known {
    /// Hashes of reservation ids. A collision only costs a look-up.
    ids: HashSet<u64>,
    /// They are those of the movements up to this one.
    through_seq: i64,
    /// Retention has folded some movements away, and their reservations may still be open.
    has_gap: bool,
    used: Instant,
}

impl Winners {
    /// The keys of those refused carts that may have won before the levels were read.
    pub async fn possible_retries<'c>(
        &mut self,
        session: &mut Session,
        books: &Books,
        refused: Vec<&'c Cart>,
    ) -> Result<Vec<&'c Id>, mysql::Error> {
        // A reservation has a movement in each level of its cart, so the first will do.
        let level_of = |cart: &Cart| books.levels.get(&cart.lines.first()?.level);
        let mut crowds = HashMap::<&LevelKey, i64>::default();
        for level in refused.iter().filter_map(|cart| level_of(cart)) {
            *crowds.entry(&level.key).or_default() += 1;
        }
        // A history that has grown shorter is another server's.
        self.levels.retain(|key, known| {
            known.used.elapsed() < IDLE
                && books.levels.get(key).is_none_or(|level| known.through_seq <= level.last_seq)
        });
        for (key, size) in crowds.into_iter().filter(|(_, size)| *size >= CROWD_REFUSALS) {
            self.catch_up(session, &books.levels[key], size * MOVEMENTS_PER_KEY).await?;
        }

        let is_newcomer = |cart: &Cart| {
            let known = level_of(cart).and_then(|level| {
                self.levels
                    .get(&level.key)
                    .filter(|known| !known.has_gap && known.through_seq == level.last_seq)
            });
            known.is_some_and(|known| !known.ids.contains(&self.hasher.hash_one(cart.id.as_str())))
        };
        Ok(refused.into_iter().filter(|cart| !is_newcomer(cart)).map(|cart| &cart.id).collect())
    }

    async fn catch_up(
        &mut self,
        session: &mut Session,
        level: &Level,
        most: i64,
    ) -> Result<(), mysql::Error> {
        let others = self.levels.iter().filter(|(key, _)| **key != level.key);
        if level.last_seq + others.map(|(_, known)| known.through_seq).sum::<i64>() > MOVEMENTS {
            return Ok(());
        }
        let used = Instant::now();
        let nothing = || Known { ids: HashSet::default(), through_seq: 0, has_gap: false, used };
        let known = self.levels.entry(level.key.clone()).or_insert_with(nothing);
        known.used = used;
        let newest = level.last_seq.min(known.through_seq + most);
        if newest > known.through_seq && !known.has_gap {
            let entries = history::read(session, &level.key, known.through_seq + 1, newest).await?;
            let movements = entries.iter().map(|entry| &entry.movement);
            let whole = movements.clone().filter(|movement| movement.kind != MovementKind::Opening);
            known.has_gap = whole.count() as i64 != newest - known.through_seq;
            known.ids.extend(
                movements
                    .filter_map(|movement| Some(self.hasher.hash_one(movement.note.as_deref()?))),
            );
            known.through_seq = newest;
        }
        Ok(())
    }
}
