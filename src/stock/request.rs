//! What can be asked of the ledger, and what it can answer.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use uuid::Uuid;

use super::model::{Level, LevelKey, Line, Lines, Reservation, Status};
use crate::limits::MAX_NUMBER;
use crate::value::{Id, fingerprint};

#[derive(Clone, Debug)]
pub enum Request {
    Reserve(Cart),
    Step {
        id: Id,
        step: Step,
        /// For a shopper, to whom anyone else's reservation is unknown.
        owner: Option<Id>,
        receipt: Option<Receipt>,
    },
    Edit(Edit, Option<Receipt>),
    /// In order, in one transaction, each with a result of its own.
    Edits(Vec<Edit>, Option<Receipt>),
    /// Only locks the level, which books any change made to it in SQL.
    Touch(LevelKey),
}

/// Without lines, a step is for all the units that it can apply to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Confirm {
        reacquire: bool,
        lines: Option<Lines>,
    },
    Fulfill(Option<Lines>),
    Cancel(Option<Lines>),
    Return {
        lines: Lines,
        restock: bool,
    },
    Amend(Lines),
    Release,
    Extend {
        hold_seconds: i64,
    },
    /// Only locks the reservation, which expires it if it is overdue.
    Touch,
}

#[derive(Clone, Debug, Serialize)]
pub struct Edit {
    pub level: LevelKey,
    pub change: Change,
}

#[derive(Clone, Debug, Serialize)]
pub enum Change {
    Set { on_hand: i64, guard: Guard },
    Adjust { delta: i64, reason: Option<SmolStr> },
}

/// What a `Set` must find to overwrite a level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Guard {
    Absent,
    /// This `on_hand`, and if one is given, this version of it.
    OnHand(i64, Option<i64>),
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
    pub lines: Lines,
    pub user: Option<Id>,
    pub status: Status,
    pub hold_seconds: i64,
    /// For a shopper's cart: the most units that they may hold, these included.
    pub shopper_units: Option<i64>,
    pub fingerprint: i64,
}

impl Cart {
    pub fn new(id: Option<Id>, lines: Lines, user: Option<Id>, status: Status, hold: Hold) -> Self {
        Self {
            keyed: id.is_some(),
            id: id.unwrap_or_else(Id::generate),
            fingerprint: fingerprint(&(
                fingerprint_lines(&lines),
                &user,
                status,
                hold.asked_seconds,
            )),
            lines,
            user,
            status,
            hold_seconds: hold.asked_seconds.unwrap_or(hold.default_seconds),
            shopper_units: None,
        }
    }
}

/// The default is kept apart, so that a retry is recognised by an instance with another default.
#[derive(Clone, Copy, Debug)]
pub struct Hold {
    pub asked_seconds: Option<i64>,
    pub default_seconds: i64,
}

/// The same for the same lines in any order.
pub fn fingerprint_lines(lines: &[Line]) -> i64 {
    let each =
        |Line { level, quantity, .. }: &Line| fingerprint(&(&level.sku, &level.location, quantity));
    lines.iter().map(each).fold(0, i64::wrapping_add)
}

#[derive(Debug, thiserror::Error)]
#[error("the quantities for {0} add up to more than {MAX_NUMBER}")]
pub struct Overflow(LevelKey);

/// One line a level, in the order of first mention.
pub fn add_up(lines: impl ExactSizeIterator<Item = Line>) -> Result<Lines, Overflow> {
    if lines.len() == 1 {
        return Ok(lines.collect());
    }
    let mut sums = IndexMap::<LevelKey, i64, foldhash::fast::RandomState>::default();
    for Line { level, quantity, .. } in lines {
        let sum = sums.entry(level.clone()).or_default();
        *sum += quantity;
        if *sum > MAX_NUMBER {
            return Err(Overflow(level));
        }
    }
    Ok(sums.into_iter().map(|(level, quantity)| Line::new(level, quantity)).collect())
}

impl Request {
    /// Ends a hold if it is overdue.
    pub fn expiry(id: Id) -> Self {
        Self::Step { id, step: Step::Touch, owner: None, receipt: None }
    }

    /// The levels that it names itself. A step also needs those of its reservation.
    pub fn levels(&self) -> impl Iterator<Item = &LevelKey> {
        let (lines, touched) = match self {
            Self::Reserve(Cart { lines, .. }) | Self::Step { step: Step::Amend(lines), .. } => {
                (&**lines, None)
            }
            Self::Touch(level) => (&[][..], Some(level)),
            _ => (&[][..], None),
        };
        let edited = self.edits().iter().map(|edit| &edit.level);
        lines.iter().map(|line| &line.level).chain(edited).chain(touched)
    }

    pub fn edits(&self) -> &[Edit] {
        match self {
            Self::Edit(edit, _) => std::slice::from_ref(edit),
            Self::Edits(edits, _) => edits,
            _ => &[],
        }
    }

    pub fn cart(&self) -> Option<&Cart> {
        match self {
            Self::Reserve(cart) => Some(cart),
            _ => None,
        }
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
        self.cart().filter(|cart| cart.keyed).map(|cart| &cart.id)
    }

    pub fn receipt(&self) -> Option<Receipt> {
        match self {
            Self::Step { receipt, .. } | Self::Edit(_, receipt) | Self::Edits(_, receipt) => {
                *receipt
            }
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
    Edits(Vec<Result<(Level, How), Refusal>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum How {
    Created,
    Applied,
    /// The request's key had been used for the same request; nothing changed.
    Replayed,
}

/// Named for the rule that the request would break. A batch call's receipt stores these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    UnknownSku(Vec<LevelKey>),
    UnknownReservation,
    InsufficientStock(Vec<Shortfall>),
    StockChanged(Box<Level>),
    LevelTooLarge,
    RestockTooLarge,
    /// The reservation's status forbids it.
    Reservation(Status),
    /// A step names more units than the reservation has for it.
    ExceedsReservation(Vec<Shortfall>),
    SaleNotStarted(Id),
    SaleEnded(Id),
    UserNeeded(Id),
    /// A SKU, and its limit.
    UserLimitReached(Id, i64),
    HoldLimitReached(i64),
    KeyReused,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortfall {
    pub level: LevelKey,
    pub requested: i64,
    pub available: i64,
}
