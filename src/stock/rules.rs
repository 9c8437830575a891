//! Every rule of stock, as a function of the books and a request. No I/O.
//!
//! Each rule checks all that it needs before it writes, so a refusal leaves nothing behind.

use smol_str::SmolStr;

use super::books::Books;
use super::model::{Figures, Level, LevelKey, Line, Movement, MovementKind, Reservation, Status};
use super::request::{Cart, Done, Guard, How, Outcome, Refusal, Request, Shortfall, Step, Subject};
use crate::limits::MAX_NUMBER;
use crate::value::Id;

/// Decides a request, and makes its changes in the books.
pub fn apply(books: &mut Books, request: &Request) -> Outcome {
    if let Some(id) = request.stepped() {
        expire_if_overdue(books, id)?;
    }
    // A retry gets its first answer, whatever has happened since.
    if let Some(receipt) = request.receipt()
        && let Some(&first) = books.receipts.get(&receipt.id)
    {
        if first != receipt.fingerprint {
            return Err(Refusal::KeyReused);
        }
        return done(books, request, How::Replayed);
    }

    let how = match request {
        Request::Reserve(cart) => match settled(books, cart) {
            Some(outcome) => return outcome,
            None => reserve(books, cart),
        },
        Request::Step { id, step, .. } => take_step(books, id, *step)?,
        Request::Adjust { level, delta, reason, .. } => adjust(books, level, *delta, reason)?,
        Request::Set { level, on_hand, guard } => set(books, level, *on_hand, *guard)?,
        Request::Touch(_) => How::Applied,
    };
    if let Some(receipt) = request.receipt() {
        books.remember(receipt);
    }
    done(books, request, how)
}

/// The answer to a cart that changes nothing: a replay or a refusal. It needs no lock.
pub fn settled(books: &Books, cart: &Cart) -> Option<Outcome> {
    let Some(first) = books.reservations.get(&cart.id) else {
        return enough(books, &cart.lines, Figures::available).err().map(Err);
    };
    Some(if first.fingerprint.is_some_and(|first| first != cart.fingerprint) {
        Err(Refusal::KeyReused)
    } else if !first.status.has_units() {
        Err(Refusal::Reservation(first.status))
    } else {
        Ok(Done { subject: Subject::Reservation(first.clone()), how: How::Replayed })
    })
}

fn reserve(books: &mut Books, cart: &Cart) -> How {
    let reservation = Reservation {
        id: cart.id.clone(),
        status: cart.status,
        lines: cart.lines.clone(),
        user: cart.user.clone(),
        fingerprint: Some(cart.fingerprint),
        created_at: books.now,
        expires_at: (cart.status == Status::Held)
            .then(|| books.now.plus_seconds(cart.hold_seconds)),
    };
    enter(books, reservation, Figures::default());
    How::Created
}

fn take_step(books: &mut Books, id: &Id, step: Step) -> Result<How, Refusal> {
    use Status::{Cancelled, Confirmed, Expired, Fulfilled, Held, Released};

    let Some(reservation) = books.reservations.get(id).cloned() else {
        return match step {
            Step::Release => Ok(bar(books, id)),
            _ => Err(Refusal::UnknownReservation),
        };
    };
    match (step, reservation.status) {
        (Step::Confirm { .. }, Held) => advance(books, reservation, Confirmed)?,
        (Step::Confirm { reacquire: true }, Expired) => {
            enough(books, &reservation.lines, Figures::available)?;
            advance(books, reservation, Confirmed)?;
        }
        (Step::Fulfill, Confirmed) => {
            // A recount may have found fewer units than were promised.
            enough(books, &reservation.lines, |figures| figures.on_hand)?;
            advance(books, reservation, Fulfilled)?;
        }
        (Step::Release, Held) => advance(books, reservation, Released)?,
        (Step::Cancel, Confirmed) => advance(books, reservation, Cancelled)?,
        (Step::Extend { hold_seconds }, Held) => {
            let expires_at = Some(books.now.plus_seconds(hold_seconds));
            books.put(Reservation { expires_at, ..reservation });
        }
        // Already taken.
        (Step::Confirm { .. }, Confirmed | Fulfilled)
        | (Step::Fulfill, Fulfilled)
        | (Step::Release, Released | Expired)
        | (Step::Cancel, Cancelled)
        | (Step::Touch, _) => {}
        (_, status) => return Err(Refusal::Reservation(status)),
    }
    Ok(How::Applied)
}

/// A release may overtake its reserve, which must then not strand any units.
fn bar(books: &mut Books, id: &Id) -> How {
    books.put(Reservation {
        id: id.clone(),
        status: Status::Released,
        lines: [].into(),
        user: None,
        fingerprint: None,
        created_at: books.now,
        expires_at: None,
    });
    How::Applied
}

/// Whoever first sees a hold past its deadline ends it, so the answer given is the state stored.
fn expire_if_overdue(books: &mut Books, id: &Id) -> Result<(), Refusal> {
    match books.reservations.get(id) {
        Some(hold) if hold.is_overdue(books.now) => advance(books, hold.clone(), Status::Expired),
        _ => Ok(()),
    }
}

fn advance(books: &mut Books, reservation: Reservation, status: Status) -> Result<(), Refusal> {
    known(books, &reservation.lines)?;
    let before = reservation.status.footprint();
    let expires_at = reservation.expires_at.filter(|_| status == Status::Expired);
    enter(books, Reservation { status, expires_at, ..reservation }, before);
    Ok(())
}

/// Stores a reservation in its new status, and moves each of its levels by the difference.
fn enter(books: &mut Books, reservation: Reservation, before: Figures) {
    let per_unit = reservation.status.footprint().plus(before.times(-1));
    for line in reservation.lines.iter() {
        let movement = Movement {
            kind: reservation.status.into(),
            change: per_unit.times(line.quantity),
            note: Some(reservation.id.text()),
        };
        books.record(&line.level, movement);
    }
    books.put(reservation);
}

fn adjust(
    books: &mut Books,
    key: &LevelKey,
    delta: i64,
    reason: &Option<SmolStr>,
) -> Result<How, Refusal> {
    let on_hand = level(books, key)?.figures.on_hand;
    if on_hand + delta < 0 {
        let shortfall = Shortfall { level: key.clone(), requested: -delta, available: on_hand };
        return Err(Refusal::InsufficientStock(vec![shortfall]));
    }
    if on_hand + delta > MAX_NUMBER {
        return Err(Refusal::LevelTooLarge);
    }
    let change = Figures::on_hand(delta);
    books.record(key, Movement { kind: MovementKind::Adjusted, change, note: reason.clone() });
    Ok(How::Applied)
}

fn set(books: &mut Books, key: &LevelKey, on_hand: i64, guard: Guard) -> Result<How, Refusal> {
    let (before, how) = match (books.levels.get(key), guard) {
        (None, Guard::OnHand(1..)) => return Err(Refusal::UnknownSku(vec![key.clone()])),
        (None, _) => {
            books.open_level(key);
            (0, How::Created)
        }
        (Some(level), Guard::OnHand(expected)) if level.figures.on_hand != expected => {
            return Err(Refusal::StockChanged(level.clone()));
        }
        (Some(level), _) if level.figures.on_hand == on_hand => return Ok(How::Applied),
        (Some(level), Guard::Absent) => return Err(Refusal::StockChanged(level.clone())),
        (Some(level), _) => (level.figures.on_hand, How::Applied),
    };
    let change = Figures::on_hand(on_hand - before);
    books.record(key, Movement { kind: MovementKind::Set, change, note: None });
    Ok(how)
}

fn known(books: &Books, lines: &[Line]) -> Result<(), Refusal> {
    let unknown = lines.iter().filter(|line| !books.levels.contains_key(&line.level));
    let unknown: Vec<_> = unknown.map(|line| line.level.clone()).collect();
    if unknown.is_empty() { Ok(()) } else { Err(Refusal::UnknownSku(unknown)) }
}

fn enough(books: &Books, lines: &[Line], supply: fn(Figures) -> i64) -> Result<(), Refusal> {
    known(books, lines)?;
    let short = lines.iter().filter_map(|Line { level, quantity }| {
        let available = supply(books.levels[level].figures);
        (available < *quantity).then(|| Shortfall {
            level: level.clone(),
            requested: *quantity,
            available,
        })
    });
    let short: Vec<_> = short.collect();
    if short.is_empty() { Ok(()) } else { Err(Refusal::InsufficientStock(short)) }
}

fn level<'b>(books: &'b Books, key: &LevelKey) -> Result<&'b Level, Refusal> {
    books.levels.get(key).ok_or_else(|| Refusal::UnknownSku(vec![key.clone()]))
}

/// The request's subject as it now stands.
fn done(books: &Books, request: &Request, how: How) -> Outcome {
    let subject = match request {
        Request::Reserve(Cart { id, .. }) | Request::Step { id, .. } => Subject::Reservation(
            books.reservations.get(id).ok_or(Refusal::UnknownReservation)?.clone(),
        ),
        Request::Adjust { level: key, .. }
        | Request::Set { level: key, .. }
        | Request::Touch(key) => Subject::Level(level(books, key)?.clone()),
    };
    Ok(Done { subject, how })
}

#[cfg(test)]
mod tests;
