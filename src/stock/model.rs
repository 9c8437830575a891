//! The nouns of stock: levels, reservations and movements.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::sale::SaleRules;
use crate::limits::MAX_NUMBER;
use crate::value::{Id, Time, is_default};

pub const DEFAULT_LOCATION: &str = "default";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level {
    pub key: LevelKey,
    pub figures: Figures,
    /// What the history adds up to. It differs from `figures.on_hand` after a change in SQL.
    pub booked_on_hand: i64,
    /// The number of the level's last movement.
    pub last_seq: i64,
    /// That of the last one that changed `on_hand`.
    pub on_hand_seq: i64,
    /// Its SKU's.
    #[serde(skip)]
    pub rules: SaleRules,
}

impl Level {
    /// What may still be promised: the available units, and what is left of the backorder allowance.
    pub fn sellable(&self) -> i64 {
        let Figures { on_hand, held, confirmed } = self.figures;
        ((on_hand + self.rules.backorder).min(MAX_NUMBER) - held - confirmed).max(0)
    }

    /// What a cart of this status can take. Only units that are on the shelf can be shipped at once.
    pub fn supply(&self, status: Status) -> i64 {
        if status == Status::Fulfilled { self.figures.available() } else { self.sellable() }
    }

    /// What `on_hand` has gained in SQL since the last movement.
    pub fn unbooked(&self) -> i64 {
        self.figures.on_hand - self.booked_on_hand
    }

    /// Rises whenever `on_hand` changes, so it shows one that has moved and come back. A change in
    /// SQL has the number that its movement will get.
    pub fn on_hand_version(&self) -> i64 {
        if self.unbooked() == 0 { self.on_hand_seq } else { self.last_seq + 1 }
    }

    /// The balance that the history should add up to.
    pub fn booked(&self) -> Figures {
        Figures { on_hand: self.booked_on_hand, ..self.figures }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::EnumString,
    strum::IntoStaticStr,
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
    pub fn has_units(self) -> bool {
        matches!(self, Self::Held | Self::Confirmed | Self::Fulfilled)
    }

    pub fn is_final(self) -> bool {
        !matches!(self, Self::Held | Self::Confirmed)
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub level: LevelKey,
    pub quantity: i64,
    pub progress: Progress,
}

/// What has become of a line's units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    #[serde(skip_serializing_if = "is_default")]
    pub fulfilled: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub cancelled: i64,
    /// Of those fulfilled.
    #[serde(skip_serializing_if = "is_default")]
    pub returned: i64,
    /// The limit that they count against, named by when it was set.
    #[serde(rename = "limit", skip_serializing_if = "is_default")]
    pub counted_since_ms: Option<i64>,
}

impl Line {
    pub fn new(level: LevelKey, quantity: i64) -> Self {
        Self { level, quantity, progress: Progress::default() }
    }

    /// Units that are neither shipped nor cancelled.
    pub fn open(&self) -> i64 {
        self.quantity - self.progress.fulfilled - self.progress.cancelled
    }

    /// What it does to its level in this status. A step moves the level by the difference.
    pub fn footprint(&self, status: Status) -> Figures {
        let open_if = |wanted| if status == wanted { self.open() } else { 0 };
        Figures {
            on_hand: -self.progress.fulfilled,
            held: open_if(Status::Held),
            confirmed: open_if(Status::Confirmed),
        }
    }
}

/// One line a level.
pub type Lines = Arc<[Line]>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reservation {
    pub id: Id,
    pub status: Status,
    pub lines: Lines,
    pub user: Option<Id>,
    /// `None` for an id that a release barred before anything was reserved under it.
    pub fingerprint: Option<i64>,
    pub created_at: Time,
    pub expires_at: Option<Time>,
    pub changed_at: Time,
    /// Made with a shopper token, so its units count towards the cap on what they may hold.
    pub by_shopper: bool,
    /// Whether it was a cancellation that ended it, even though some units were shipped.
    pub rest_cancelled: bool,
}

impl Reservation {
    pub fn is_overdue(&self, now: Time) -> bool {
        self.status == Status::Held && self.expires_at.is_some_and(|deadline| deadline <= now)
    }
}

/// What happened: a step of a reservation, a `set`, an `adjusted` delta, or an `external` change
/// made in SQL. An `opening` stands for all the movements that retention has pruned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum MovementKind {
    Held,
    Confirmed,
    Fulfilled,
    Released,
    Cancelled,
    Expired,
    Extended,
    Amended,
    Returned,
    Set,
    Adjusted,
    External,
    Opening,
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

/// A step of a reservation, and how it left it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stepped {
    pub id: Id,
    pub user: Option<Id>,
    pub kind: MovementKind,
    pub status: Status,
    pub expires_at: Option<Time>,
}
