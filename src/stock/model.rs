//! The nouns of stock: levels, reservations and movements.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::value::{Id, Time};

pub const DEFAULT_LOCATION: &str = "default";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LevelKey {
    pub sku: Id,
    pub location: Id,
}

impl LevelKey {
    pub fn new(sku: Id, location: Option<Id>) -> Self {
        let location = location.unwrap_or_else(|| Id::trusted(DEFAULT_LOCATION));
        Self { sku, location }
    }
}

impl std::fmt::Display for LevelKey {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "`{}` at `{}`", self.sku, self.location)
    }
}

/// A level's three figures, or a change to them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    pub on_hand: i64,
    pub held: i64,
    pub confirmed: i64,
}

impl Figures {
    pub fn on_hand(on_hand: i64) -> Self {
        Self { on_hand, ..Self::default() }
    }

    pub fn available(self) -> i64 {
        (self.on_hand - self.held - self.confirmed).max(0)
    }

    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self {
            on_hand: self.on_hand + other.on_hand,
            held: self.held + other.held,
            confirmed: self.confirmed + other.confirmed,
        }
    }

    #[must_use]
    pub fn times(self, factor: i64) -> Self {
        Self {
            on_hand: self.on_hand * factor,
            held: self.held * factor,
            confirmed: self.confirmed * factor,
        }
    }
}

impl std::fmt::Display for Figures {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} on hand, {} held, {} confirmed", self.on_hand, self.held, self.confirmed)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Level {
    pub key: LevelKey,
    pub figures: Figures,
    /// What the history adds up to. It differs from `figures.on_hand` after a change in SQL.
    pub booked_on_hand: i64,
    /// The number of the level's last movement.
    pub last_seq: i64,
}

impl Level {
    /// What `on_hand` has gained in SQL since the last movement.
    pub fn unbooked(&self) -> i64 {
        self.figures.on_hand - self.booked_on_hand
    }

    /// The balance that the history should add up to.
    pub fn booked(&self) -> Figures {
        Figures { on_hand: self.booked_on_hand, ..self.figures }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema, strum::EnumString, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Held,
    Confirmed,
    Fulfilled,
    Released,
    Cancelled,
    Expired,
}

impl Status {
    /// What one reserved unit does to its level in this status. A step moves the difference.
    pub fn footprint(self) -> Figures {
        let none = Figures::default();
        match self {
            Self::Held => Figures { held: 1, ..none },
            Self::Confirmed => Figures { confirmed: 1, ..none },
            Self::Fulfilled => Figures::on_hand(-1),
            Self::Released | Self::Cancelled | Self::Expired => none,
        }
    }

    pub fn has_units(self) -> bool {
        self.footprint() != Figures::default()
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub level: LevelKey,
    pub quantity: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reservation {
    pub id: Id,
    pub status: Status,
    /// One line a level.
    pub lines: Arc<[Line]>,
    pub user: Option<Id>,
    /// `None` for an id that a release barred before anything was reserved under it.
    pub fingerprint: Option<i64>,
    pub created_at: Time,
    pub expires_at: Option<Time>,
}

impl Reservation {
    pub fn is_overdue(&self, now: Time) -> bool {
        self.status == Status::Held && self.expires_at.is_some_and(|deadline| deadline <= now)
    }
}

/// What moved a level: a reservation entering a status, a `set`, an `adjusted` delta, or an
/// `external` change made in SQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum MovementKind {
    Held,
    Confirmed,
    Fulfilled,
    Released,
    Cancelled,
    Expired,
    Set,
    Adjusted,
    External,
}

impl From<Status> for MovementKind {
    fn from(status: Status) -> Self {
        match status {
            Status::Held => Self::Held,
            Status::Confirmed => Self::Confirmed,
            Status::Fulfilled => Self::Fulfilled,
            Status::Released => Self::Released,
            Status::Cancelled => Self::Cancelled,
            Status::Expired => Self::Expired,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Movement {
    pub kind: MovementKind,
    pub change: Figures,
    /// An adjustment's reason; for any other kind, the reservation's id.
    pub note: Option<smol_str::SmolStr>,
}
