//! The problem that each kind of data's refusals become.

use super::problem::{Code, Problem, ProblemLine};
use crate::limits::MAX_NUMBER;
use crate::stock::{LevelKey, Refusal, Shortfall, Status};
use crate::{catalog, counters};

fn key_reused() -> Problem {
    Problem::new(Code::IdempotencyKeyReused, "send the same request again, or use a new key")
}

fn short(code: Code, lines: Vec<Shortfall>) -> Problem {
    let line = |Shortfall { level: LevelKey { sku, location }, requested, available }| {
        ProblemLine { sku, location, requested: Some(requested), available: Some(available) }
    };
    let mut problem = Problem::new(code, "nothing was changed; see `lines`");
    problem.lines = lines.into_iter().map(line).collect();
    problem
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::UnknownSku(levels) => {
                let mut problem =
                    Self::new(Code::UnknownSku, format!("there is no level for {}", levels[0]));
                let line = |LevelKey { sku, location }| ProblemLine {
                    sku,
                    location,
                    requested: None,
                    available: None,
                };
                problem.lines = levels.into_iter().map(line).collect();
                problem
            }
            Refusal::InsufficientStock(lines) => short(Code::InsufficientStock, lines),
            Refusal::ExceedsReservation(lines) => short(Code::ExceedsReservation, lines),
            Refusal::StockChanged(level) => {
                let on_hand = level.figures.on_hand;
                let detail = format!(
                    "on_hand is {on_hand}; to change it, send that as `expected_on_hand`, or `force`"
                );
                let mut problem = Self::new(Code::StockChanged, detail);
                problem.level = Some(Box::new((*level).into()));
                problem
            }
            Refusal::Reservation(status) => {
                let code = match status {
                    Status::Held => Code::ReservationHeld,
                    Status::Confirmed => Code::ReservationConfirmed,
                    Status::Fulfilled => Code::ReservationFulfilled,
                    Status::Released => Code::ReservationReleased,
                    Status::Cancelled => Code::ReservationCancelled,
                    Status::Expired => Code::ReservationExpired,
                };
                Self::new(
                    code,
                    format!("that can't be done with a reservation that is {}", status.name()),
                )
            }
            Refusal::UnknownReservation => {
                Self::new(Code::UnknownReservation, "no reservation has this id")
            }
            Refusal::RestockTooLarge => {
                Self::invalid("lines", format_args!("on_hand would pass {MAX_NUMBER}"))
            }
            Refusal::LevelTooLarge => {
                Self::invalid("delta", format_args!("on_hand would pass {MAX_NUMBER}"))
            }
            Refusal::SaleNotStarted(sku) => {
                Self::new(Code::SaleNotStarted, format!("`{sku}` is not on sale yet"))
            }
            Refusal::SaleEnded(sku) => {
                Self::new(Code::SaleEnded, format!("`{sku}` is no longer on sale"))
            }
            Refusal::UserNeeded(sku) => Self::invalid(
                "user",
                format_args!("must be given, since `{sku}` has a limit for each user"),
            ),
            Refusal::UserLimitReached(sku, limit) => {
                Self::new(Code::UserLimitReached, format!("each user may have {limit} of `{sku}`"))
            }
            Refusal::HoldLimitReached(units) => Self::new(
                Code::HoldLimitReached,
                format!("a shopper may hold {units} units at once"),
            ),
            Refusal::KeyReused => key_reused(),
        }
    }
}

impl From<counters::Refusal> for Problem {
    fn from(refusal: counters::Refusal) -> Self {
        match refusal {
            counters::Refusal::KeyReused => key_reused(),
            counters::Refusal::TooLarge => {
                Self::invalid("delta", format_args!("the count would pass ±{MAX_NUMBER}"))
            }
        }
    }
}

impl From<catalog::Refusal> for Problem {
    fn from(refusal: catalog::Refusal) -> Self {
        match refusal {
            catalog::Refusal::UnknownProduct => {
                Self::new(Code::UnknownProduct, "no product has this id")
            }
            catalog::Refusal::PreconditionFailed => {
                Self::new(Code::PreconditionFailed, "read the product again for its current ETag")
            }
            catalog::Refusal::Invalid(invalid) => invalid.into(),
        }
    }
}
