//! Checks the gate's refusals against MySQL, without a lock. The gate may be wrong, and knows
//! nothing of retries, users or times.

use std::time::Instant;

use foldhash::{HashMap, HashSet};
use sqlx::Row;

use super::books::Books;
use super::buyers::{self, Buyers};
use super::gate::{GRANTS_LAST, Gate};
use super::model::{Level, LevelKey, Reservation};
use super::request::{Cart, Outcome, Refusal};
use super::winners::Winners;
use super::{Job, rules, tables};
use crate::store::batch::fail;
use crate::store::mysql::{self, Session};
use crate::store::record::Record;
use crate::value::Time;

/// A batch of this many is a crowd.
const CROWD_CARTS: usize = 32;
/// The longest that a transaction keeps a level, even that of a frozen instance.
const LOCK_LASTS_SECONDS: i64 = 5;

pub struct Screen {
    gate: Gate,
    winners: Winners,
    /// What the last read showed, and when, if a whole crowd passed it.
    selling: Option<(Instant, Time, HashMap<LevelKey, Level>)>,
}

impl Screen {
    pub fn new(gate: Gate) -> Self {
        Self { gate, winners: Winners::default(), selling: None }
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
        let mut books = Books::default();
        // Only a refusal has to rest on levels as they are now. So while a crowd is all passing,
        // those of a moment ago will do.
        if let Some((_, now, levels)) =
            self.selling.as_ref().filter(|(read, ..)| read.elapsed() < GRANTS_LAST)
        {
            (books.now, books.levels) = (*now, levels.clone());
            buyers::read(session, &mut books, carts.iter().copied()).await?;
            if carts.iter().all(|cart| rules::consider(&books, cart).is_ok()) {
                // They are too old to set a gate from.
                books.levels.clear();
                return Ok((books, vec![None; carts.len()]));
            }
        }
        let wanted: HashSet<_> =
            carts.iter().flat_map(|cart| &*cart.lines).map(|line| &line.level).collect();
        let [levels] = session.run([tables::select_levels_and_time(wanted)]).await?;
        // Without a level, every cart is refused before the time matters.
        books.now = levels.last().map(|row| row.try_get("now")).transpose()?.unwrap_or_default();
        books.levels = Level::by_key(&levels)?;
        buyers::read(session, &mut books, carts.iter().copied()).await?;

        let refusals: Vec<_> =
            carts.iter().map(|cart| rules::consider(&books, cart).err()).collect();
        let (mut keys, mut by_levels) = (Vec::new(), Vec::new());
        for (&cart, refusal) in carts.iter().zip(&refusals).filter(|(cart, _)| cart.keyed) {
            match refusal {
                None => {}
                // The user may have been read after the levels, and show a win that they don't.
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

        let outcomes = carts.iter().zip(refusals).map(|(cart, refusal)| {
            let refusal = refusal.filter(|why| !may_be_committing(&books, cart, why));
            rules::replay(&books, cart).or(refusal.map(Err))
        });
        let outcomes: Vec<_> = outcomes.collect();
        let is_selling = carts.len() >= CROWD_CARTS && outcomes.iter().all(Option::is_none);
        self.selling = is_selling.then(|| (Instant::now(), books.now, books.levels.clone()));
        Ok((books, outcomes))
    }
}

/// Whether this may be the retry of a cart that was taken just before the sale's end, and isn't
/// committed yet. Its units would still show, and only the level's lock waits for it.
fn may_be_committing(books: &Books, cart: &Cart, refusal: &Refusal) -> bool {
    let Refusal::SaleEnded(sku) = refusal else { return false };
    let mut lines = cart.lines.iter().map(|line| (line, &books.levels[&line.level]));
    let has_units = lines.clone().all(|(line, level)| line.quantity <= level.supply(cart.status));
    let end =
        lines.find(|(line, _)| line.level.sku == *sku).and_then(|(_, level)| level.rules.ends_at());
    cart.keyed
        && has_units
        && end.is_some_and(|end| books.now < end.plus_seconds(LOCK_LASTS_SECONDS))
}
