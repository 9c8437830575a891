//! The clients. They all run on one thread, and write into one history.

mod caller;
pub mod counts;
pub mod http;
pub mod products;
pub mod sql;
pub mod stock;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use sqlx::MySqlPool;
use tokio::task::JoinSet;

pub use self::caller::Caller;
use crate::history::{Area, Count, History, Micros, NEVER, Run, SECOND, Span};

/// What one client sends in a second, which leaves it time to wait for a commit.
const CLIENT_RATE: f64 = 20.0;
/// Gaps in service that are shorter aren't noted.
const LEAST_GAP: Micros = SECOND / 100;

pub struct Load {
    pub history: RefCell<History>,
    /// Each instance's present run, and its address.
    pub instances: RefCell<Vec<(Run, String)>>,
    /// The instances are a baseline, which has only deductions, restocks and plain counters.
    pub naive: bool,
    pub stopping: Cell<bool>,
    pub losing_answers: Cell<bool>,
    /// Writers use spare counts, so that the usual ones can be compared with `owed`.
    pub counts_rest: Cell<bool>,
    /// What each count should come to, once the requests that were begun are answered.
    pub owed: RefCell<HashMap<Count, i32>>,
    origin: (Instant, chrono::DateTime<chrono::Utc>),
    per_second: f64,
    next_turn: Cell<Micros>,
    /// The latest write that succeeded, for each area and instance.
    writes: RefCell<[Vec<Span>; 3]>,
}

impl Load {
    pub fn new(addresses: Vec<String>, naive: bool, per_second: f64) -> Rc<Self> {
        Rc::new(Self {
            history: RefCell::default(),
            writes: RefCell::new([(); 3].map(|()| vec![Span::default(); addresses.len()])),
            instances: RefCell::new((0..).zip(addresses).collect()),
            naive,
            stopping: Cell::default(),
            losing_answers: Cell::default(),
            counts_rest: Cell::default(),
            owed: RefCell::default(),
            origin: (Instant::now(), std::time::SystemTime::now().into()),
            per_second,
            next_turn: Cell::default(),
        })
    }

    /// Each client keeps to one area, so that trouble in another can't hide a gap or cause one.
    pub fn start(self: &Rc<Self>, seed: u64, mysql: &MySqlPool) -> JoinSet<()> {
        let mut seeds = SmallRng::seed_from_u64(!seed);
        let mut clients = JoinSet::new();
        let sixth = ((self.per_second / CLIENT_RATE / 6.0) as usize).clamp(16, 128);
        for n in 0..sixth * 6 {
            let (home, rng) = (n % sixth, SmallRng::from_rng(&mut seeds));
            let client = |area| Client { caller: Caller::new(self, area, home), rng, home };
            match n / sixth {
                0..3 => clients.spawn_local(stock::shop(client(Area::Stock))),
                3..5 => clients.spawn_local(counts::count(client(Area::Counts), n as u32)),
                _ if self.naive => continue,
                _ => clients.spawn_local(products::browse(client(Area::Products))),
            };
        }
        if !self.naive {
            clients.spawn_local(sql::write(self.clone(), mysql.clone(), seeds));
        }
        clients
    }

    pub fn now(&self) -> Micros {
        self.origin.0.elapsed().as_micros() as Micros
    }

    /// A time by MySQL's clock, which is this machine's.
    fn time_of(&self, rfc_3339: &str) -> Option<Micros> {
        let time = chrono::DateTime::parse_from_rfc3339(rfc_3339).ok()?;
        Some(time.timestamp_micros() - self.origin.1.timestamp_micros())
    }

    fn begin(&self, area: Area) -> Span {
        self.history.borrow_mut().operations[area as usize] += 1;
        let now = self.now();
        Span { begun: now, sent: now, done: NEVER, doubted: false }
    }

    /// Spreads the operations over the drill. Those that a fault held up come in a rush after it.
    async fn turn(&self) {
        let now = self.now();
        let turn = self.next_turn.get().max(now - 3 * SECOND);
        self.next_turn.set(turn + (SECOND as f64 / self.per_second) as Micros);
        if turn > now && !self.stopping.get() {
            tokio::time::sleep(Duration::from_micros((turn - now) as u64)).await;
        }
    }

    fn loses_answer(&self) -> bool {
        self.losing_answers.get() && self.history.borrow().total_operations().is_multiple_of(3)
    }

    fn note_write(&self, area: Area, instance: usize, span: Span) {
        let writes = &mut self.writes.borrow_mut()[area as usize];
        let before = writes.iter().map(|write| write.done).max().unwrap_or(0);
        if span.done - before > LEAST_GAP {
            self.history.borrow_mut().gaps.push((area, before, span.done));
        }
        writes[instance] = span;
    }

    /// Whether every instance has taken a write, in every area, that was sent after this time.
    pub fn has_served_since(&self, time: Micros) -> bool {
        let areas = &self.writes.borrow()[..if self.naive { 2 } else { 3 }];
        areas.iter().flatten().all(|write| write.sent > time)
    }
}

pub struct Client {
    caller: Caller,
    rng: SmallRng,
    home: usize,
}

impl Client {
    /// Waits for this client's turn, and says whether there is one. Half of the clients roam. The
    /// rest stay with one instance, or a frozen one would soon have them all waiting.
    async fn goes_on(&mut self) -> bool {
        let load = &self.caller.load;
        load.turn().await;
        let instances = load.instances.borrow().len();
        if self.home / instances % 2 == 1 {
            self.caller.home = self.rng.random_range(0..instances);
        }
        !load.stopping.get()
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.rng.random_ratio(1, times)
    }
}
