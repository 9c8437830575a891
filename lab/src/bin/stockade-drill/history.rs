//! What a drill writes down: every request and answer, the faults, and the final state.

use serde::Deserialize;

use crate::faults::Kind;

/// Since the drill began, by its monotonic clock.
pub type Micros = i64;
pub const SECOND: Micros = 1_000_000;
pub const NEVER: Micros = Micros::MAX;

pub type Sku = usize;
pub type User = u32;
/// One run of one instance. A restarted instance is another run.
pub type Run = u16;

#[derive(Default)]
pub struct History {
    /// For each area.
    pub operations: [u64; 3],
    /// What each SKU began with.
    pub opening: Vec<i32>,
    /// An order's place here is its id, as is a restock's.
    pub orders: Vec<Order>,
    pub restocks: Vec<Restock>,
    pub level_reads: Vec<LevelRead>,
    /// Movements that were read while the load ran.
    pub glimpses: Vec<(Sku, Movement)>,
    /// For each SKU. Empty for a baseline, which keeps no history.
    pub ledgers: Vec<Ledger>,
    /// In the order of their answers.
    pub counts: Vec<CountCall>,
    pub products: Vec<ProductCall>,
    pub faults: Vec<Fault>,
    pub setbacks: Vec<Setback>,
    /// Answers that the API doesn't have for their request.
    pub surprises: Vec<String>,
    /// Stretches in which no write succeeded on any instance.
    pub gaps: Vec<(Area, Micros, Micros)>,
    /// When the load had stopped and everything had had its time. Later reads are the final state.
    pub closed: Micros,
}

impl History {
    pub fn total_operations(&self) -> u64 {
        self.operations.iter().sum()
    }
}

/// A request with its retries.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub begun: Micros,
    /// When the attempt that was answered was sent.
    pub sent: Micros,
    /// `NEVER` without an answer.
    pub done: Micros,
    /// An attempt may have taken effect unseen, or may still do so.
    pub doubted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Area {
    Stock,
    Counts,
    Products,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub kind: Kind,
    pub struck: Micros,
    pub healed: Micros,
    /// When every instance had again taken a write in every area.
    pub back: Micros,
}

/// An attempt that failed, or was slow.
#[derive(Clone, Copy, Debug)]
pub struct Setback {
    pub area: Area,
    pub sent: Micros,
    pub done: Micros,
    pub status: Option<u16>,
}

#[derive(Debug)]
pub struct Order {
    /// No two name the same SKU.
    pub lines: Box<[(Sku, i32)]>,
    /// The status that it asks to start in.
    pub first: Status,
    pub hold_seconds: i64,
    pub calls: Vec<OrderCall>,
}

#[derive(Debug)]
pub struct OrderCall {
    pub span: Span,
    pub ask: Ask,
    pub answer: Option<Answer>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ask {
    Place,
    Confirm,
    Reacquire,
    Release,
    Fulfill,
    Cancel,
    Look,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Done(Status),
    Forbidden(Status),
    /// What was available of each SKU that fell short.
    Short(Box<[(Sku, i32)]>),
}

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    Held,
    Confirmed,
    Fulfilled,
    Released,
    Cancelled,
    Expired,
}

#[derive(Clone, Copy, Debug)]
pub struct Restock {
    pub span: Span,
    pub sku: Sku,
    pub units: i32,
    pub in_sql: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub struct Level {
    pub on_hand: i32,
    pub held: i32,
    pub confirmed: i32,
}

impl Level {
    pub fn available(self) -> i32 {
        self.on_hand - self.held - self.confirmed
    }

    pub fn plus(self, other: Self, times: i32) -> Self {
        Self {
            on_hand: self.on_hand + other.on_hand * times,
            held: self.held + other.held * times,
            confirmed: self.confirmed + other.confirmed * times,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct LevelRead {
    pub span: Span,
    pub sku: Sku,
    pub level: Level,
    pub available: i32,
}

pub struct Ledger {
    /// Oldest first.
    pub movements: Vec<Movement>,
    /// The row in MySQL.
    pub level: Level,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Movement {
    pub seq: u32,
    pub at: Micros,
    pub cause: Cause,
    pub change: Level,
    pub balance: Level,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Opening,
    Order(u32, Status),
    Restock(u32),
    Sql,
}

/// A counter, or an item's likes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Count {
    /// Its increments carry keys, and are retried.
    Keyed(u8),
    Keyless(u8),
    Likes(u8),
}

#[derive(Clone, Copy, Debug)]
pub struct CountCall {
    pub span: Span,
    pub count: Count,
    pub act: Act,
    pub shown: Option<Shown>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    Add(i32),
    /// An increment that was acknowledged before, under the same key.
    Repeat,
    /// A user sends one vote at a time, and none after one that was doubted.
    Vote(User, bool),
    Read(Option<User>),
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Shown {
    pub count: i32,
    pub stored: Option<i32>,
    pub liked: Option<bool>,
}

#[derive(Clone, Copy, Debug)]
pub struct ProductCall {
    pub span: Span,
    pub product: usize,
    pub by: Access,
    pub row: Row,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read(Run),
    Write(Run),
    SqlRead,
    SqlWrite,
}

/// The API's writes raise the version, and those in SQL raise only the price. So both show age.
#[derive(Clone, Copy, Debug, Deserialize, sqlx::FromRow)]
pub struct Row {
    pub version: i64,
    pub price_minor: i64,
}
