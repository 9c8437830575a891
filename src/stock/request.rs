//! What can be asked of the ledger, and what it can answer.

use std::sync::Arc;

use indexmap::IndexMap;
use smol_str::SmolStr;
use uuid::Uuid;

use super::model::{Level, LevelKey, Line, Reservation, Status};
use crate::limits::MAX_NUMBER;
use crate::value::{Id, fingerprint};

#[derive(Clone, Debug)]
pub enum Request {
    Reserve(Cart),
    Step {
        id: Id,
        step: Step,
        receipt: Option<Receipt>,
    },
    Adjust {
        level: LevelKey,
        delta: i64,
        reason: Option<SmolStr>,
        receipt: Option<Receipt>,
    },
    Set {
        level: LevelKey,
        on_hand: i64,
        guard: Guard,
    },
    /// Only locks the level, which books any change made to it in SQL.
    Touch(LevelKey),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Confirm {
        reacquire: bool,
    },
    Fulfill,
    Release,
    Cancel,
    Extend {
        hold_seconds: i64,
    },
    /// Only locks the reservation, which expires it if it is overdue.
    Touch,
}

/// What a `Set` must find to overwrite a level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    Absent,
    OnHand(i64),
    Force,
}

/// An idempotency key with its scope, and what the request that carried it asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub id: Uuid,
    pub fingerprint: i64,
}

#[derive(Clone, Debug)]
pub struct Cart {
    pub id: Id,
    /// Whether the caller chose the id, so that this may be a retry.
    pub keyed: bool,
    pub lines: Arc<[Line]>,
    pub user: Option<Id>,
    pub status: Status,
    pub hold_seconds: i64,
    pub fingerprint: i64,
}

#[derive(Debug, thiserror::Error)]
#[error("the quantities for {0} add up to more than {MAX_NUMBER}")]
pub struct Overflow(LevelKey);

impl Cart {
    pub fn new(
        id: Option<Id>,
        lines: Vec<Line>,
        user: Option<Id>,
        status: Status,
        hold: Hold,
    ) -> Result<Self, Overflow> {
        let lines = add_up(lines)?;
        // Lines in any order, and split in any way, are the same cart.
        let cart = lines
            .iter()
            .map(|Line { level, quantity }| fingerprint(&(&level.sku, &level.location, quantity)));
        let cart = cart.fold(0, i64::wrapping_add);
        Ok(Self {
            keyed: id.is_some(),
            id: id.unwrap_or_else(Id::generate),
            fingerprint: fingerprint(&(cart, &user, status, hold.asked_seconds)),
            lines,
            user,
            status,
            hold_seconds: hold.asked_seconds.unwrap_or(hold.default_seconds),
        })
    }
}

/// The default is kept apart, so that a retry is recognised by an instance with another default.
#[derive(Clone, Copy, Debug)]
pub struct Hold {
    pub asked_seconds: Option<i64>,
    pub default_seconds: i64,
}

/// One line a level, in the order of first mention.
fn add_up(lines: Vec<Line>) -> Result<Arc<[Line]>, Overflow> {
    if lines.len() == 1 {
        return Ok(lines.into());
    }
    let mut sums = IndexMap::<LevelKey, i64, foldhash::fast::RandomState>::default();
    for Line { level, quantity } in lines {
        let sum = sums.entry(level.clone()).or_default();
        *sum += quantity;
        if *sum > MAX_NUMBER {
            return Err(Overflow(level));
        }
    }
    Ok(sums.into_iter().map(|(level, quantity)| Line { level, quantity }).collect())
}

impl Request {
    /// The levels that it names itself. A step's are those of its reservation.
    pub fn levels(&self) -> impl Iterator<Item = &LevelKey> {
        let (lines, level) = match self {
            Self::Reserve(cart) => (&*cart.lines, None),
            Self::Step { .. } => (&[][..], None),
            Self::Adjust { level, .. } | Self::Set { level, .. } | Self::Touch(level) => {
                (&[][..], Some(level))
            }
        };
        lines.iter().map(|line| &line.level).chain(level)
    }

    /// The reservation that it acts on.
    pub fn stepped(&self) -> Option<&Id> {
        match self {
            Self::Step { id, .. } => Some(id),
            _ => None,
        }
    }

    /// The id of a reservation that it may already have made.
    pub fn key(&self) -> Option<&Id> {
        match self {
            Self::Reserve(cart) if cart.keyed => Some(&cart.id),
            _ => None,
        }
    }

    pub fn receipt(&self) -> Option<Receipt> {
        match self {
            Self::Step { receipt, .. } | Self::Adjust { receipt, .. } => *receipt,
            _ => None,
        }
    }
}

pub type Outcome = Result<Done, Refusal>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Done {
    pub subject: Subject,
    pub how: How,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Level(Level),
    Reservation(Reservation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum How {
    Created,
    Applied,
    /// The request's key had been used for the same request; nothing changed.
    Replayed,
}

/// Named for the rule that the request would break.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    UnknownSku(Vec<LevelKey>),
    UnknownReservation,
    InsufficientStock(Vec<Shortfall>),
    StockChanged(Level),
    LevelTooLarge,
    /// The reservation's status forbids it.
    Reservation(Status),
    KeyReused,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortfall {
    pub level: LevelKey,
    pub requested: i64,
    pub available: i64,
}
