//! Every rule of stock, as a function of the books and a request. No I/O.
//!
//! Each rule checks all that it needs before it writes, so a refusal leaves nothing behind.

mod admission;
mod edits;
mod steps;

use self::admission::admit;
use super::books::Books;
use super::model::{Level, LevelKey, Line, Progress, Reservation, Status};
use super::request::{Cart, Done, How, Outcome, Refusal, Request, Subject};

/// Decides a request, and makes its changes in the books.
pub fn apply(books: &mut Books, request: &Request) -> Outcome {
    if let Request::Step { id, owner, .. } = request {
        if owner.is_some() && books.reservations.get(id).is_none_or(|made| made.user != *owner) {
            return Err(Refusal::UnknownReservation);
        }
        steps::expire_if_overdue(books, id)?;
    }
    // A retry gets its first answer, whatever has happened since.
    if let Some(receipt) = request.receipt()
        && let Some(first) = books.receipts.get(&receipt.id)
    {
        if first.fingerprint != receipt.fingerprint {
            return Err(Refusal::KeyReused);
        }
        return done(books, request, How::Replayed, &first.results);
    }

    let mut results = Vec::new();
    let how = match request {
        Request::Reserve(cart) => {
            return replay(books, cart).unwrap_or_else(|| reserve(books, cart));
        }
        Request::Step { id, step, .. } => steps::take(books, id, step).map(|()| How::Applied)?,
        Request::Edit(edit, _) => edits::apply(books, edit)?,
        Request::Edits(each, _) => {
            results.extend(each.iter().map(|edit| edits::apply(books, edit)));
            How::Applied
        }
        Request::Touch(_) => How::Applied,
    };
    let done = done(books, request, how, &results);
    if let Some(receipt) = request.receipt() {
        books.remember(receipt, results);
    }
    done
}

/// The answer to a cart whose id is taken.
pub fn replay(books: &Books, cart: &Cart) -> Option<Outcome> {
    let first = books.reservations.get(&cart.id)?;
    Some(if first.fingerprint.is_some_and(|first| first != cart.fingerprint) {
        Err(Refusal::KeyReused)
    } else if !first.status.has_units() {
        Err(Refusal::Reservation(first.status))
    } else {
        Ok(Done { subject: Subject::Reservation(first.clone()), how: How::Replayed })
    })
}

/// The reservation that a new cart would make. It changes nothing, so it needs no lock.
pub fn consider(books: &Books, cart: &Cart) -> Result<Reservation, Refusal> {
    let shipped = |line: &Line| Line {
        progress: Progress { fulfilled: line.quantity, ..line.progress },
        ..line.clone()
    };
    let reservation = Reservation {
        id: cart.id.clone(),
        status: cart.status,
        lines: match cart.status {
            Status::Fulfilled => cart.lines.iter().map(shipped).collect(),
            _ => cart.lines.clone(),
        },
        user: cart.user.clone(),
        fingerprint: Some(cart.fingerprint),
        created_at: books.now,
        expires_at: (cart.status == Status::Held)
            .then(|| books.now.plus_seconds(cart.hold_seconds)),
        changed_at: books.now,
        by_shopper: cart.shopper_units.is_some(),
        rest_cancelled: false,
    };
    admit(books, None, reservation, cart.shopper_units)
}

fn reserve(books: &mut Books, cart: &Cart) -> Outcome {
    let reservation = consider(books, cart)?;
    steps::enter(books, None, reservation.clone(), cart.status.into());
    Ok(Done { subject: Subject::Reservation(reservation), how: How::Created })
}

/// A level that is new in these books isn't on sale yet, since its SKU's rules haven't been read.
fn known(books: &Books, lines: &[Line]) -> Result<(), Refusal> {
    let on_sale = |key| books.levels.contains_key(key) && !books.changes.new_levels.contains(key);
    let unknown = lines.iter().filter(|line| !on_sale(&line.level));
    let unknown: Vec<_> = unknown.map(|line| line.level.clone()).collect();
    if unknown.is_empty() { Ok(()) } else { Err(Refusal::UnknownSku(unknown)) }
}

fn level<'b>(books: &'b Books, key: &LevelKey) -> Result<&'b Level, Refusal> {
    books.levels.get(key).ok_or_else(|| Refusal::UnknownSku(vec![key.clone()]))
}

/// The request's subject as it now stands.
fn done(books: &Books, request: &Request, how: How, results: &[Result<How, Refusal>]) -> Outcome {
    let subject = match request {
        Request::Reserve(Cart { id, .. }) | Request::Step { id, .. } => Subject::Reservation(
            books.reservations.get(id).ok_or(Refusal::UnknownReservation)?.clone(),
        ),
        Request::Edit(edit, _) => Subject::Level(level(books, &edit.level)?.clone()),
        Request::Touch(key) => Subject::Level(level(books, key)?.clone()),
        Request::Edits(edits, _) => {
            let each = edits.iter().zip(results.iter().cloned());
            let each = each.map(|(edit, how)| {
                how.and_then(|how| Ok((level(books, &edit.level)?.clone(), how)))
            });
            Subject::Edits(each.collect())
        }
    };
    Ok(Done { subject, how })
}

#[cfg(test)]
mod tests;
