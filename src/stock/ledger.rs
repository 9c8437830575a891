//! The ledger in MySQL: one transaction a batch, and answers only after its commit.

use std::mem::take;
use std::time::{Duration, Instant};

use backon::Retryable;
use uuid::Uuid;

use super::Job;
use super::books::Books;
use super::buyers::Buyers;
use super::gate::Gate;
use super::lanes::{Blocked, Lane, Row};
use super::locking::{Locked, Wait, lock};
use super::model::LevelKey;
use super::request::{Change, Outcome, Request};
use super::{commits, rules, tables};
use crate::store::batch::{fail, shed_overdue};
use crate::store::mysql::{self, Cause, Session};
use crate::store::sql::Sql;
use crate::store::{Stores, Unavailable, retries};

/// Looking keys up costs as much as inserting them, and most are new. So they are inserted unseen,
/// and looked up first only for this long after one turns out to be a retry.
const WARY_FOR: Duration = Duration::from_secs(1);
/// Of a batch that keeps losing races for keys or locks.
const ATTEMPTS: usize = 8;

/// Well inside `max_allowed_packet`. A batch that would write more is split.
const WRITE_BYTES: usize = 8 << 20;

enum Verdict {
    Decided(Outcome),
    Blocked(Blocked),
}

pub struct Ledger {
    lane: Lane,
    pub session: Session,
    gate: Gate,
    wary_until: Instant,
}

impl Ledger {
    pub fn new(stores: &Stores, lane: Lane) -> Self {
        Self {
            lane,
            session: stores.mysql.session(),
            gate: Gate(stores.clone()),
            wary_until: Instant::now(),
        }
    }

    /// Answers the jobs that can be decided in this lane, and returns the others. `buyers` were
    /// read after the jobs began, and serve for the first attempt.
    pub async fn run(
        &mut self,
        jobs: Vec<Job>,
        wait: Wait<'_>,
        mut buyers: Buyers,
    ) -> Vec<(Job, Blocked)> {
        let mut blocked = Vec::new();
        let mut parts = vec![jobs];
        while let Some(mut jobs) = parts.pop() {
            shed_overdue(&mut jobs, Unavailable::Locked);
            if jobs.is_empty() {
                continue;
            }
            let requests: Vec<_> = jobs.iter().map(|job| &job.request).collect();
            match self.transact(&requests, wait, take(&mut buyers)).await {
                Ok(verdicts) => {
                    metrics::histogram!("stockade_batch_size", "queue" => "ledger")
                        .record(jobs.len() as f64);
                    for (job, verdict) in jobs.into_iter().zip(verdicts) {
                        match verdict {
                            Verdict::Decided(outcome) => job.answer(Ok(outcome)),
                            Verdict::Blocked(why) => blocked.push((job, why)),
                        }
                    }
                }
                // One request may be to blame, and must not fail the others.
                Err(error) if jobs.len() > 1 && error.cause() != Cause::Connection => {
                    let second_half = jobs.split_off(jobs.len() / 2);
                    parts.extend([second_half, jobs]);
                }
                Err(error) => {
                    fail(jobs, error.into());
                }
            }
        }
        blocked
    }

    async fn transact(
        &mut self,
        requests: &[&Request],
        mut wait: Wait<'_>,
        mut buyers: Buyers,
    ) -> Result<Vec<Verdict>, mysql::Error> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let read_keys = attempts > 1 || Instant::now() < self.wary_until;
            let mut locked =
                match lock(&mut self.session, requests, wait, read_keys, take(&mut buyers)).await {
                    Ok(locked) => locked,
                    Err(error) => {
                        self.session.rollback().await;
                        match (error.cause(), wait) {
                            (Cause::Locked, Wait::For(row)) => {
                                return Ok(requests
                                    .iter()
                                    .map(|_| Verdict::Blocked(Blocked::By(row.clone())))
                                    .collect());
                            }
                            // Skipping shows which rows were worth the wait.
                            (Cause::Locked | Cause::Deadlock, Wait::Briefly(_)) => {
                                wait = Wait::Never
                            }
                            _ => return Err(error),
                        }
                        continue;
                    }
                };

            locked.books.book_external_changes();
            let verdicts: Vec<_> =
                requests.iter().map(|request| self.decide(&mut locked, request)).collect();
            let refused_with_key = |(request, verdict): (&&Request, &Verdict)| {
                request.key().is_some() && matches!(verdict, Verdict::Decided(Err(_)))
            };
            // No insert will show whether a refused cart is a retry.
            if !read_keys && requests.iter().zip(&verdicts).any(refused_with_key) {
                self.session.rollback().await;
                self.wary_until = Instant::now() + WARY_FOR;
                continue;
            }

            match self.commit(&locked.books, requests.len()).await {
                Ok(()) => {
                    self.gate.settle(locked.books.levels.into_values());
                    return Ok(verdicts);
                }
                Err(Failure::Unknown(error)) => return Err(error),
                Err(Failure::NotApplied(error)) => match error.cause() {
                    _ if attempts >= ATTEMPTS => return Err(error),
                    // A key that was inserted unseen may belong to a reservation that is locked.
                    Cause::Locked
                        if !read_keys && requests.iter().any(|request| request.key().is_some()) =>
                    {
                        self.wary_until = Instant::now() + WARY_FOR
                    }
                    Cause::DuplicateKey => self.wary_until = Instant::now() + WARY_FOR,
                    // Each then waits for its own gap.
                    Cause::Locked if self.lane == Lane::NewLevels => {
                        let is_new =
                            |level: &&LevelKey| locked.books.changes.new_levels.contains(level);
                        let wait = |request: &&Request| match request.levels().find(is_new) {
                            Some(level) => Blocked::By(Row::Level(level.clone())),
                            None => Blocked::NewLevel,
                        };
                        return Ok(requests.iter().map(wait).map(Verdict::Blocked).collect());
                    }
                    Cause::Deadlock | Cause::Connection => {}
                    Cause::Locked | Cause::Statement => return Err(error),
                },
            }
            metrics::counter!("stockade_ledger_retries_total").increment(1);
        }
    }

    fn decide(&self, locked: &mut Locked, request: &Request) -> Verdict {
        if let Some(row) = locked.blocking(request) {
            return Verdict::Blocked(Blocked::By(row));
        }
        let opens_level = request.edits().iter().any(|edit| {
            matches!(edit.change, Change::Set { .. })
                && !locked.books.levels.contains_key(&edit.level)
        });
        if opens_level && matches!(self.lane, Lane::Main | Lane::Contended) {
            return Verdict::Blocked(Blocked::NewLevel);
        }
        Verdict::Decided(rules::apply(&mut locked.books, request))
    }

    async fn commit(&mut self, books: &Books, requests: usize) -> Result<(), Failure> {
        if books.changes.is_empty() {
            self.session.rollback().await;
            return Ok(());
        }
        let commit_id = Uuid::now_v7();
        let writes = tables::writes(books, commit_id);
        if requests > 1 && writes.iter().map(Sql::bytes).sum::<usize>() > WRITE_BYTES {
            self.session.rollback().await;
            return Err(Failure::NotApplied(mysql::Error::TooLarge));
        }
        if let Err(error) = self.session.commit(writes).await {
            let in_doubt = matches!(error.cause(), Cause::Connection | Cause::Statement);
            if !(in_doubt && self.was_applied(commit_id).await?) {
                return Err(Failure::NotApplied(error));
            }
        }
        Ok(())
    }

    /// Settles a commit whose reply never came. The insert waits for the transaction if it is
    /// committing, and bars it if it hasn't got that far.
    async fn was_applied(&mut self, commit_id: Uuid) -> Result<bool, Failure> {
        let mysql = &self.gate.0.mysql;
        let ask = || async {
            let [_, rows] = mysql.session().run(commits::settle(commit_id)).await?;
            mysql::decode_one::<(bool,)>(&rows)
        };
        match ask.retry(retries()).await {
            Ok((applied,)) => Ok(applied),
            Err(error) => {
                tracing::error!(%error, %commit_id, "can't tell whether a batch committed");
                Err(Failure::Unknown(mysql::Error::Down))
            }
        }
    }
}

enum Failure {
    NotApplied(mysql::Error),
    /// The batch may have committed, so it must not run again.
    Unknown(mysql::Error),
}
