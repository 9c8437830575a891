//! The rows that a batch works on, in memory, and what it has changed in them.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use uuid::Uuid;

use super::buyers::{Buyer, Buyers, Standing};
use super::model::{Figures, Level, LevelKey, Movement, MovementKind, Reservation, Stepped};
use super::request::{How, Receipt, Refusal};
use super::sale::SaleRules;
use crate::value::{Id, Time};

#[derive(Clone, Debug, Default)]
pub struct Books {
    pub now: Time,
    pub levels: HashMap<LevelKey, Level>,
    pub reservations: HashMap<Id, Reservation>,
    /// Those of the batch's users whom a limit may concern.
    pub buyers: Buyers,
    pub receipts: HashMap<Uuid, Remembered>,
    pub changes: Changes,
}

/// The first request with some idempotency key.
#[derive(Clone, Debug)]
pub struct Remembered {
    pub fingerprint: i64,
    /// For each entry of a batch call.
    pub results: Vec<Result<How, Refusal>>,
}

/// Kept in key order, so that two transactions never write the same keys in opposite orders.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub new_levels: BTreeSet<LevelKey>,
    pub movements: BTreeMap<LevelKey, Vec<Movement>>,
    pub new_reservations: BTreeSet<Id>,
    pub changed_reservations: BTreeSet<Id>,
    /// In the order in which they were taken.
    pub steps: Vec<Stepped>,
    pub buyers: BTreeSet<Id>,
    /// Users, and their new reservations.
    pub listings: BTreeSet<(Id, Id)>,
    pub receipts: BTreeSet<Uuid>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Books {
    pub fn open_level(&mut self, key: &LevelKey) {
        let level = Level {
            key: key.clone(),
            figures: Figures::default(),
            booked_on_hand: 0,
            last_seq: 0,
            on_hand_seq: 0,
            rules: SaleRules::default(),
        };
        self.levels.insert(key.clone(), level);
        self.changes.new_levels.insert(key.clone());
    }

    /// The only way in which a level changes, so its history always adds up to it.
    pub fn record(&mut self, key: &LevelKey, movement: Movement) {
        let level = self.levels.get_mut(key).expect("the rules check that a level exists");
        level.figures = level.figures.plus(movement.change);
        level.booked_on_hand = level.figures.on_hand;
        level.last_seq += 1;
        if movement.change.on_hand != 0 {
            level.on_hand_seq = level.last_seq;
        }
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

    pub fn put(&mut self, mut reservation: Reservation, kind: MovementKind) {
        reservation.changed_at = self.now;
        let Reservation { status, expires_at, .. } = reservation;
        let id = reservation.id.clone();
        self.changes.steps.push(Stepped {
            id: id.clone(),
            user: reservation.user.clone(),
            kind,
            status,
            expires_at,
        });
        if !self.reservations.contains_key(&id) {
            self.list(&reservation);
            self.changes.new_reservations.insert(id.clone());
        } else if !self.changes.new_reservations.contains(&id) {
            self.changes.changed_reservations.insert(id.clone());
        }
        self.reservations.insert(id, reservation);
    }

    /// Among its user's: in their own row if that is being written, and otherwise in the index.
    fn list(&mut self, new: &Reservation) {
        let Some(user) = &new.user else { return };
        let written = self.buyers.get_mut(user).filter(|_| self.changes.buyers.contains(user));
        if !written.is_some_and(|buyer| buyer.list(new)) {
            self.changes.listings.insert((user.clone(), new.id.clone()));
        }
    }

    pub fn set_standing(&mut self, user: &Id, standing: Standing) {
        let unseen = || Buyer::unseen(user.clone());
        let buyer = self.buyers.entry(user.clone()).or_insert_with(unseen);
        if buyer.standing != standing {
            buyer.standing = standing;
            self.changes.buyers.insert(user.clone());
        }
    }

    pub fn remember(&mut self, receipt: Receipt, results: Vec<Result<How, Refusal>>) {
        self.receipts.insert(receipt.id, Remembered { fingerprint: receipt.fingerprint, results });
        self.changes.receipts.insert(receipt.id);
    }
}
