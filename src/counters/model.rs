//! The nouns of counting: counts, what can be asked of them, and journal entries.

use serde::Deserialize;
use uuid::Uuid;

use crate::store::keys::Shard;
use crate::value::Id;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Likes,
    Counter,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CountKey {
    pub kind: Kind,
    pub name: Id,
}

impl CountKey {
    pub fn likes(item: Id) -> Self {
        Self { kind: Kind::Likes, name: item }
    }

    pub fn counter(name: Id) -> Self {
        Self { kind: Kind::Counter, name }
    }

    pub fn shard(&self) -> Shard {
        Shard::of(&self.name)
    }
}

impl std::fmt::Display for CountKey {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} `{}`", <&str>::from(self.kind), self.name)
    }
}

/// An item and a user.
pub type Pair = (Id, Id);

/// A user's last word on an item.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Vote {
    pub liked: bool,
    pub stamp_us: i64,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub count: CountKey,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// With a user, also whether they like it.
    Read {
        user: Option<Id>,
    },
    Like {
        user: Id,
        liked: bool,
    },
    Add {
        delta: i64,
        receipt: Option<Uuid>,
    },
}

impl Request {
    pub fn pair(&self) -> Option<Pair> {
        match &self.action {
            Action::Read { user: Some(user) } | Action::Like { user, .. } => {
                Some((self.count.name.clone(), user.clone()))
            }
            _ => None,
        }
    }

    pub fn receipt(&self) -> Option<Uuid> {
        match self.action {
            Action::Add { receipt, .. } => receipt,
            _ => None,
        }
    }

    /// What it would journal. A like's stamp is left for MySQL to choose.
    pub(super) fn change(&self) -> Option<Change> {
        let name = self.count.name.clone();
        match &self.action {
            Action::Read { .. } => None,
            Action::Like { user, liked } => Some(Change::Like(name, user.clone(), *liked, None)),
            Action::Add { delta, receipt } => Some(Change::Add(name, *delta, *receipt)),
        }
    }
}

pub type Outcome = Result<Counted, Refusal>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counted {
    pub count: i64,
    pub liked: bool,
    pub replayed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    KeyReused,
    TooLarge,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Change {
    /// A counter, its delta, and the request's idempotency key.
    Add(Id, i64, Option<Uuid>),
    /// An item, a user, whether they like it, and the stamp.
    Like(Id, Id, bool, Option<i64>),
}

impl Change {
    pub fn count(&self) -> CountKey {
        match self {
            Self::Add(name, ..) => CountKey::counter(name.clone()),
            Self::Like(item, ..) => CountKey::likes(item.clone()),
        }
    }
}

/// What one batch changed in one shard. (`writer`, `shard`, `seq`) names it for good, so MySQL
/// applies it once, whoever brings it and however often.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    /// One run of one instance.
    pub writer: Id,
    pub shard: Shard,
    pub seq: u64,
    /// Its id in Redis. `None` for one that goes straight to MySQL, and isn't acknowledged yet.
    pub journal_id: Option<String>,
    pub changes: Vec<Change>,
    /// One of its votes follows one that MySQL didn't have yet. Only its writer knows.
    pub follows_unflushed: bool,
}
