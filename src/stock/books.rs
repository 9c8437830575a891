//! The rows that a batch works on, in memory, and what it has changed in them.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use uuid::Uuid;

use super::model::{Figures, Level, LevelKey, Movement, MovementKind, Reservation};
use super::request::Receipt;
use crate::value::{Id, Time};

#[derive(Clone, Debug, Default)]
pub struct Books {
    pub now: Time,
    pub levels: HashMap<LevelKey, Level>,
    pub reservations: HashMap<Id, Reservation>,
    /// Fingerprints, by receipt id.
    pub receipts: HashMap<Uuid, i64>,
    pub changes: Changes,
}

/// Kept in key order, so that two transactions never write the same keys in opposite orders.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub new_levels: BTreeSet<LevelKey>,
    pub movements: BTreeMap<LevelKey, Vec<Movement>>,
    pub new_reservations: BTreeSet<Id>,
    pub changed_reservations: BTreeSet<Id>,
    pub receipts: BTreeSet<Uuid>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Books {
    pub fn open_level(&mut self, key: &LevelKey) {
        let level =
            Level { key: key.clone(), figures: Figures::default(), booked_on_hand: 0, last_seq: 0 };
        self.levels.insert(key.clone(), level);
        self.changes.new_levels.insert(key.clone());
    }

    /// The only way in which a level changes, so its history always adds up to it.
    pub fn record(&mut self, key: &LevelKey, movement: Movement) {
        let level = self.levels.get_mut(key).expect("the rules check that a level exists");
        level.figures = level.figures.plus(movement.change);
        level.booked_on_hand = level.figures.on_hand;
        level.last_seq += 1;
        self.changes.movements.entry(key.clone()).or_default().push(movement);
    }

    /// Books what was done to `on_hand` in SQL, ahead of anything that builds on it.
    pub fn book_external_changes(&mut self) {
        let changed = self.levels.values_mut().filter(|level| level.unbooked() != 0);
        let changes: Vec<_> = changed
            .map(|level| {
                let change = Figures::on_hand(level.unbooked());
                level.figures = level.booked();
                (level.key.clone(), change)
            })
            .collect();
        for (key, change) in changes {
            self.record(&key, Movement { kind: MovementKind::External, change, note: None });
        }
    }

    pub fn put(&mut self, reservation: Reservation) {
        let id = reservation.id.clone();
        if self.reservations.insert(id.clone(), reservation).is_none() {
            self.changes.new_reservations.insert(id);
        } else if !self.changes.new_reservations.contains(&id) {
            self.changes.changed_reservations.insert(id);
        }
    }

    pub fn remember(&mut self, receipt: Receipt) {
        self.receipts.insert(receipt.id, receipt.fingerprint);
        self.changes.receipts.insert(receipt.id);
    }
}
