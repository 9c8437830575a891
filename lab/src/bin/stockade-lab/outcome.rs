//! What a race measured.

use std::fmt;
use std::time::Duration;

pub enum Outcome {
    /// No read after the change was stale.
    Fresh { cached_again: bool },
    /// The last stale read came this long after the change.
    Healed(Duration),
    /// Still stale when the watch ended. With a TTL, this is the whole time that it will be.
    Stuck(Option<Duration>),
    /// Buyers who were told yes, less the units that there were.
    Sold(i64),
    /// The right number was sold, and MySQL's level is off by this much.
    Misbooked(i64),
    /// Likes in MySQL, less those that were acknowledged.
    Counted(i64),
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Won,
    /// Wrong for a while, or right at a price.
    Flawed,
    Lost,
}

impl Outcome {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Fresh { cached_again: true } | Self::Sold(0) | Self::Counted(0) => Verdict::Won,
            Self::Fresh { cached_again: false } | Self::Healed(_) => Verdict::Flawed,
            _ => Verdict::Lost,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Fresh { cached_again: true } => write!(f, "fresh"),
            Self::Fresh { cached_again: false } => write!(f, "uncached"),
            Self::Healed(stale) => write!(f, "stale {}", Span(stale)),
            Self::Stuck(Some(stale)) => write!(f, "stale {}", Span(stale)),
            Self::Stuck(None) => write!(f, "stale for ever"),
            Self::Sold(0) | Self::Counted(0) => write!(f, "exact"),
            Self::Sold(units @ 1..) => write!(f, "{units} oversold"),
            Self::Sold(units) => write!(f, "{} stranded", -units),
            Self::Misbooked(units) => write!(f, "{} misbooked", units.abs()),
            Self::Counted(likes @ 1..) => write!(f, "{likes} doubled"),
            Self::Counted(likes) => write!(f, "{} lost", -likes),
        }
    }
}

pub struct Span(pub Duration);

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.as_millis() {
            0 => write!(f, "<1 ms"),
            ms @ 1..1_000 => write!(f, "{ms} ms"),
            1_000..10_000 => write!(f, "{:.1} s", self.0.as_secs_f64()),
            _ => write!(f, "{:.0} s", self.0.as_secs_f64()),
        }
    }
}
