//! Checks the gate's refusals against MySQL, without a lock. The gate may be wrong, and knows
//! nothing of retries, users or times.

use foldhash::HashSet;
use sqlx::Row;

use super::books::Books;
use super::buyers::{self, Buyers};
use super::gate::Gate;
use super::model::{Level, Reservation};
use super::request::{Cart, Outcome, Refusal};
use super::winners::Winners;
use super::{Job, rules, tables};
use crate::store::batch::{Record, fail};
use crate::store::mysql::{self, Session};

pub struct Screen {
    gate: Gate,
    winners: Winners,
}

impl Screen {
    pub fn new(gate: Gate) -> Self {
        Self { gate, winners: Winners::default() }
    }

    /// Answers the carts that would be refused, and returns the rest for the ledger, with their users.
    pub async fn run(&mut self, session: &mut Session, jobs: Vec<Job>) -> (Vec<Job>, Buyers) {
        if jobs.is_empty() {
            return Default::default();
        }
        let carts: Vec<_> = jobs.iter().filter_map(|job| job.request.cart()).collect();
        let (books, outcomes) = match self.decide(session, &carts).await {
            Ok(decided) => decided,
            Err(error) => {
                fail(jobs, error.into());
                return Default::default();
            }
        };
        let mut passed = Vec::new();
        for (job, outcome) in jobs.into_iter().zip(outcomes) {
            match outcome {
                Some(outcome) => job.answer(Ok(outcome)),
                None => passed.push(job),
            }
        }
        // The ledger settles the gates of the levels that go on to it.
        let going_on: HashSet<_> = passed.iter().flat_map(|job| job.request.levels()).collect();
        self.gate.settle(books.levels.into_values().filter(|level| !going_on.contains(&level.key)));
        (passed, books.buyers)
    }

    async fn decide(
        &mut self,
        session: &mut Session,
        carts: &[&Cart],
    ) -> Result<(Books, Vec<Option<Outcome>>), mysql::Error> {
        let wanted: HashSet<_> =
            carts.iter().flat_map(|cart| &*cart.lines).map(|line| &line.level).collect();
        let [levels] = session.run([tables::select_levels_and_time(wanted)]).await?;
        // Without a level, every cart is refused before the time matters.
        let now = levels.last().map(|row| row.try_get("now")).transpose()?.unwrap_or_default();
        let mut books = Books { now, levels: Level::by_key(&levels)?, ..Books::default() };
        buyers::read(session, &mut books, carts.iter().copied()).await?;

        let refusals: Vec<_> =
            carts.iter().map(|cart| rules::consider(&books, cart).err()).collect();
        let (mut keys, mut by_levels) = (Vec::new(), Vec::new());
        for (&cart, refusal) in carts.iter().zip(&refusals).filter(|(cart, _)| cart.keyed) {
            match refusal {
                None => {}
                // The user was read after the levels, and may show a win that they don't.
                Some(Refusal::UserLimitReached(..) | Refusal::HoldLimitReached(_)) => {
                    keys.push(&cart.id)
                }
                Some(_) => by_levels.push(cart),
            }
        }
        keys.extend(self.winners.possible_retries(session, &books, by_levels).await?);
        // Keys last. Otherwise a sale that commits between two reads would be refused to its own retry.
        let [reservations] = session.run([Reservation::select(keys)]).await?;
        books.reservations = Reservation::by_key(&reservations)?;

        let outcomes = carts
            .iter()
            .zip(refusals)
            .map(|(cart, refusal)| rules::replay(&books, cart).or(refusal.map(Err)));
        let outcomes = outcomes.collect();
        Ok((books, outcomes))
    }
}
