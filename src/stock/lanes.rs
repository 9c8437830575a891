//! Where requests wait for a lock, so that they hold up only those that need the same row.
//!
//! The main lane never waits. What it finds locked is nearly always in another instance's batch,
//! and goes to the contended lane, which waits a few milliseconds, for all its rows in key order.
//! A row that is locked for longer gets a lane of its own, which holds nothing while it waits.

use std::collections::VecDeque;
use std::iter::from_fn;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::Job;
use super::buyers::Buyers;
use super::ledger::Ledger;
use super::locking::{TURN, Wait};
use super::model::LevelKey;
use super::request::{Request, Step};
use crate::limits::QUEUE_ROWS;
use crate::store::batch::take_batch;
use crate::store::{Stores, Unavailable};
use crate::value::Id;

/// Requests that wait may fill half the queue, so there is always room for those that needn't.
const WAITING_ROWS: usize = QUEUE_ROWS / 2;
/// Connections that may wait on long locks at once. Lanes take turns at them.
const WAITING_CONNECTIONS: usize = 4;
/// How long the main lane leaves a row alone after finding it locked.
const CONTENDED_FOR: Duration = Duration::from_secs(1);

/// Time for other instances' batches to commit, and too little for anyone to notice.
const BRIEFLY: Duration = Duration::from_millis(25);
/// How long the contended lane stays patient, once that has turned out to be too little.
const PATIENT_FOR: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Row {
    Level(LevelKey),
    Reservation(Id),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    Main,
    Contended,
    Stuck(Row),
    /// Inserting a level can wait on the gap that someone's SQL has locked, and can't skip it.
    NewLevels,
}

/// Why a request can't be decided in the lane that it is in.
pub enum Blocked {
    By(Row),
    NewLevel,
}

#[derive(Clone)]
pub struct Lanes {
    stores: Stores,
    state: Arc<Mutex<State>>,
    /// For lanes whose last turn got its lock, and for those whose last turn didn't. Apart, so
    /// that a level that is merely busy never queues behind ones that stay locked.
    turns: Arc<[Semaphore; 2]>,
}

#[derive(Default)]
struct State {
    /// A lane has a worker for as long as it is in here.
    waiting: HashMap<Lane, Queue>,
    waiting_rows: usize,
    contended_since: HashMap<Row, Instant>,
    /// When a row that the contended lane gave up on last turned out to be only busy.
    gave_up_too_soon: Option<Instant>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    last_turn: Turn,
}

/// How a lane's wait for its own row ended.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Turn {
    #[default]
    NotYet,
    GotLock,
    TimedOut,
}

impl State {
    /// If it gave up on busy rows, their lanes would each hold one that the others' carts need.
    fn patience(&self) -> Duration {
        if self.gave_up_too_soon.is_some_and(|when| when.elapsed() < PATIENT_FOR) {
            TURN
        } else {
            BRIEFLY
        }
    }

    fn note_turn(&mut self, lane: &Lane, turn: Turn) {
        let Some(queue) = self.waiting.get_mut(lane) else { return };
        if (queue.last_turn, turn) == (Turn::NotYet, Turn::GotLock) {
            self.gave_up_too_soon = Some(Instant::now());
        }
        queue.last_turn = turn;
    }

    /// The row's own lane, unless its last turn showed that the row is only busy.
    fn stuck(&self, row: &Row) -> Option<Lane> {
        let is_stuck = |queue: &Queue| queue.last_turn != Turn::GotLock;
        Some(Lane::Stuck(row.clone())).filter(|lane| self.waiting.get(lane).is_some_and(is_stuck))
    }
}

impl Lanes {
    pub fn new(stores: &Stores) -> Self {
        let turns = Arc::new([const { Semaphore::const_new(WAITING_CONNECTIONS) }; 2]);
        Self { stores: stores.clone(), state: Arc::default(), turns }
    }

    /// Sends aside the jobs that name a level lately found locked, and returns the others.
    pub fn divert_known(&self, jobs: Vec<Job>) -> Vec<Job> {
        let mut state = self.state.lock();
        state.contended_since.retain(|_, since| since.elapsed() < CONTENDED_FOR);
        if state.contended_since.is_empty() {
            return jobs;
        }
        let mut free = Vec::new();
        for job in jobs {
            let rows = || job.request.levels().cloned().map(Row::Level);
            let contended = || rows().any(|row| state.contended_since.contains_key(&row));
            let stuck = rows().find_map(|row| state.stuck(&row));
            match stuck.or_else(|| contended().then_some(Lane::Contended)) {
                Some(lane) => self.enqueue(&mut state, lane, job),
                None => free.push(job),
            }
        }
        free
    }

    pub fn divert(&self, from: &Lane, blocked: Vec<(Job, Blocked)>) {
        let mut state = self.state.lock();
        for (job, why) in blocked {
            let lane = match (why, from) {
                (Blocked::NewLevel, _) => Lane::NewLevels,
                (Blocked::By(row), Lane::Contended | Lane::NewLevels) => Lane::Stuck(row),
                (Blocked::By(row), Lane::Main | Lane::Stuck(_)) => {
                    state.contended_since.insert(row.clone(), Instant::now());
                    state.stuck(&row).unwrap_or(Lane::Contended)
                }
            };
            self.enqueue(&mut state, lane, job);
        }
    }

    fn enqueue(&self, state: &mut State, lane: Lane, job: Job) {
        let is_stuck = matches!(lane, Lane::Stuck(_));
        // Long locks may not use up the room of brief ones.
        let room = if is_stuck { WAITING_ROWS / 2 } else { WAITING_ROWS };
        // The next sweep tries an expiry again. Waiting, it would keep those of free levels back.
        let pointless = is_stuck && matches!(job.request, Request::Step { step: Step::Touch, .. });
        if pointless || state.waiting_rows + job.rows() > room {
            return job.answer(Err(Unavailable::Locked));
        }
        state.waiting_rows += job.rows();
        let queue = state.waiting.entry(lane).or_insert_with_key(|lane| {
            self.stores.tasks.spawn(self.clone().work(lane.clone()));
            Queue::default()
        });
        queue.jobs.push_back(job);
    }

    async fn work(self, lane: Lane) {
        let mut ledger = Ledger::new(&self.stores, lane.clone());
        while let Some((jobs, last_turn)) = self.take(&lane) {
            let rows: usize = jobs.iter().map(Job::rows).sum();
            let blocked = match &lane {
                Lane::Stuck(row) => {
                    let _turn =
                        self.turns[usize::from(last_turn == Turn::TimedOut)].acquire().await;
                    let blocked = ledger.run(jobs, Wait::For(row), Buyers::default()).await;
                    ledger.session.release();
                    let by_row = |why: &Blocked| matches!(why, Blocked::By(by) if by == row);
                    let timed_out = blocked.iter().any(|(_, why)| by_row(why));
                    let turn = if timed_out { Turn::TimedOut } else { Turn::GotLock };
                    self.state.lock().note_turn(&lane, turn);
                    blocked
                }
                Lane::Contended => {
                    let wait = Wait::Briefly(self.state.lock().patience());
                    ledger.run(jobs, wait, Buyers::default()).await
                }
                Lane::Main | Lane::NewLevels => {
                    ledger.run(jobs, Wait::Never, Buyers::default()).await
                }
            };
            self.state.lock().waiting_rows -= rows;
            self.divert(&lane, blocked);
        }
    }

    /// The lane's next batch, and how its last turn ended. Closes the lane when there is none.
    fn take(&self, lane: &Lane) -> Option<(Vec<Job>, Turn)> {
        let mut state = self.state.lock();
        let queue = state.waiting.get_mut(lane)?;
        let jobs = take_batch(from_fn(|| queue.jobs.pop_front()));
        if jobs.is_empty() {
            state.waiting.remove(lane);
            return None;
        }
        Some((jobs, queue.last_turn))
    }
}
