//! The life of a reservation, from its hold to its returns.

use foldhash::HashMap;

use super::admission::{admit, standing_after};
use super::known;
use crate::limits::MAX_NUMBER;
use crate::stock::Status::{Cancelled, Confirmed, Expired, Fulfilled, Held, Released};
use crate::stock::books::Books;
use crate::stock::{
    Figures, LevelKey, Line, Lines, Movement, MovementKind, Progress, Refusal, Reservation,
    Shortfall, Status, Step,
};
use crate::value::Id;

pub fn take(books: &mut Books, id: &Id, step: &Step) -> Result<(), Refusal> {
    let Some(before) = books.reservations.get(id).cloned() else {
        return (*step == Step::Release).then(|| bar(books, id)).ok_or(Refusal::UnknownReservation);
    };
    known(books, &before.lines)?;
    match (step, before.status) {
        (Step::Confirm { lines, .. }, Held) => {
            let paid = Reservation { lines: only(&before, lines)?, ..before.clone() };
            if paid != before {
                enter(books, Some(&before), paid.clone(), MovementKind::Amended);
            }
            advance(books, &paid, Confirmed);
        }
        (Step::Confirm { reacquire: true, lines }, Expired) => {
            let lines = only(&before, lines)?;
            let paid = Reservation { status: Confirmed, lines, expires_at: None, ..before.clone() };
            enter(
                books,
                Some(&before),
                admit(books, Some(&before), paid, None)?,
                MovementKind::Confirmed,
            );
        }
        (Step::Fulfill(lines), Confirmed) => fulfill(books, &before, lines.as_ref())?,
        (Step::Cancel(lines), Confirmed) => {
            let units = named(&before, lines.as_ref(), Line::open)?;
            let mut after = progressed(&before, &units, |progress| &mut progress.cancelled);
            after.rest_cancelled = after.status != Confirmed;
            enter(books, Some(&before), after, MovementKind::Cancelled);
        }
        (Step::Return { lines, restock }, Confirmed | Fulfilled) => {
            take_back(books, &before, lines, *restock)?
        }
        (Step::Amend(lines), Held) => amend(books, &before, lines)?,
        (Step::Release, Held) => advance(books, &before, Released),
        (Step::Extend { hold_seconds }, Held) => {
            let expires_at = Some(books.now.plus_seconds(*hold_seconds));
            books.put(Reservation { expires_at, ..before }, MovementKind::Extended);
        }
        _ if is_taken(&before, step) => {}
        (_, status) => return Err(Refusal::Reservation(status)),
    }
    Ok(())
}

/// Whether all that the step asks for has been done already.
fn is_taken(reservation: &Reservation, step: &Step) -> bool {
    let within = |lines: &Option<Lines>, done| named(reservation, lines.as_ref(), done).is_ok();
    match (step, reservation.status) {
        (Step::Confirm { lines, .. }, Confirmed | Fulfilled) => {
            only(reservation, lines).is_ok_and(|paid| paid == reservation.lines)
        }
        (Step::Fulfill(lines), Fulfilled) => within(lines, |line| line.progress.fulfilled),
        (Step::Cancel(lines), _) => {
            reservation.rest_cancelled && within(lines, |line| line.progress.cancelled)
        }
        (Step::Release, Released | Expired) | (Step::Touch, _) => true,
        _ => false,
    }
}

/// A release may overtake its reserve, which must then not strand any units.
fn bar(books: &mut Books, id: &Id) {
    let barred = Reservation {
        id: id.clone(),
        status: Released,
        lines: [].into(),
        user: None,
        fingerprint: None,
        created_at: books.now,
        expires_at: None,
        changed_at: books.now,
        by_shopper: false,
        rest_cancelled: false,
    };
    books.put(barred, MovementKind::Released);
}

/// Whoever first sees a hold past its deadline ends it, so the answer given is the state stored.
pub fn expire_if_overdue(books: &mut Books, id: &Id) -> Result<(), Refusal> {
    if let Some(hold) =
        books.reservations.get(id).filter(|hold| hold.is_overdue(books.now)).cloned()
    {
        known(books, &hold.lines)?;
        advance(books, &hold, Expired);
    }
    Ok(())
}

fn advance(books: &mut Books, before: &Reservation, status: Status) {
    let expires_at = before.expires_at.filter(|_| status == Expired);
    enter(books, Some(before), Reservation { status, expires_at, ..before.clone() }, status.into());
}

fn fulfill(books: &mut Books, before: &Reservation, lines: Option<&Lines>) -> Result<(), Refusal> {
    let units = named(before, lines, Line::open)?;
    // A recount may have found fewer units than were promised, and a backorder may not be in yet.
    let short = before.lines.iter().zip(&units).filter_map(|(line, &requested)| {
        let available = books.levels[&line.level].figures.on_hand;
        (available < requested).then(|| Shortfall {
            level: line.level.clone(),
            requested,
            available,
        })
    });
    let short: Vec<_> = short.collect();
    if !short.is_empty() {
        return Err(Refusal::InsufficientStock(short));
    }
    let after = progressed(before, &units, |progress| &mut progress.fulfilled);
    enter(books, Some(before), after, MovementKind::Fulfilled);
    Ok(())
}

fn take_back(
    books: &mut Books,
    before: &Reservation,
    lines: &Lines,
    restock: bool,
) -> Result<(), Refusal> {
    let units =
        named(before, Some(lines), |line| line.progress.fulfilled - line.progress.returned)?;
    let restocked = lines.iter().filter(|_| restock);
    if restocked
        .clone()
        .any(|line| books.levels[&line.level].figures.on_hand + line.quantity > MAX_NUMBER)
    {
        return Err(Refusal::RestockTooLarge);
    }
    let kind = MovementKind::Returned;
    for line in restocked {
        let change = Figures::on_hand(line.quantity);
        books.record(&line.level, Movement { kind, change, note: Some(before.id.text()) });
    }
    books.put(progressed(before, &units, |progress| &mut progress.returned), kind);
    Ok(())
}

fn amend(books: &mut Books, before: &Reservation, lines: &Lines) -> Result<(), Refusal> {
    let so_far: HashMap<_, _> =
        before.lines.iter().map(|line| (&line.level, line.progress)).collect();
    let lines = lines.iter().map(|line| Line {
        progress: so_far.get(&line.level).copied().unwrap_or_default(),
        ..line.clone()
    });
    let after =
        admit(books, Some(before), Reservation { lines: lines.collect(), ..before.clone() }, None)?;
    if after != *before {
        enter(books, Some(before), after, MovementKind::Amended);
    }
    Ok(())
}

/// For each of the reservation's lines, the units that a step names, if it has `room` for them all.
/// A step without lines names all that there is room for.
fn named(
    reservation: &Reservation,
    lines: Option<&Lines>,
    room: fn(&Line) -> i64,
) -> Result<Vec<i64>, Refusal> {
    let Some(lines) = lines else { return Ok(reservation.lines.iter().map(room).collect()) };
    let places: HashMap<&LevelKey, usize> =
        reservation.lines.iter().map(|line| &line.level).zip(0..).collect();
    let (mut units, mut excess) = (vec![0; places.len()], Vec::new());
    for &Line { ref level, quantity: requested, .. } in lines.iter() {
        let place = places.get(level).map(|&n| (n, room(&reservation.lines[n])));
        match place {
            Some((n, room)) if requested <= room => units[n] = requested,
            _ => {
                let available = place.map_or(0, |(_, room)| room);
                excess.push(Shortfall { level: level.clone(), requested, available });
            }
        }
    }
    if excess.is_empty() { Ok(units) } else { Err(Refusal::ExceedsReservation(excess)) }
}

/// The reservation's lines, cut down to those named.
fn only(reservation: &Reservation, lines: &Option<Lines>) -> Result<Lines, Refusal> {
    if lines.is_none() {
        return Ok(reservation.lines.clone());
    }
    let units = named(reservation, lines.as_ref(), |line| line.quantity)?;
    let kept = reservation.lines.iter().zip(units).filter(|(_, units)| *units > 0);
    Ok(kept.map(|(line, quantity)| Line { quantity, ..line.clone() }).collect())
}

/// Adds units to one of each line's tallies. It stays confirmed for as long as any are open.
fn progressed(
    before: &Reservation,
    units: &[i64],
    tally: fn(&mut Progress) -> &mut i64,
) -> Reservation {
    let mut lines = before.lines.to_vec();
    lines.iter_mut().zip(units).for_each(|(line, units)| *tally(&mut line.progress) += units);
    let status = if lines.iter().any(|line| line.open() > 0) {
        Confirmed
    } else if lines.iter().any(|line| line.progress.fulfilled > 0) {
        Fulfilled
    } else {
        Cancelled
    };
    Reservation { status, lines: lines.into(), ..before.clone() }
}

/// Stores a reservation's new state, and moves its levels and its user's standing by the difference.
pub fn enter(
    books: &mut Books,
    before: Option<&Reservation>,
    after: Reservation,
    kind: MovementKind,
) {
    if let Some((user, standing)) = after.user.as_ref().zip(standing_after(books, before, &after)) {
        books.set_standing(user, standing);
    }
    let mut undone = HashMap::<&LevelKey, Figures>::default();
    if let Some(before) = before {
        undone.extend(
            before.lines.iter().map(|line| (&line.level, line.footprint(before.status).times(-1))),
        );
    }
    let mut record = |level, change| {
        if change != Figures::default() {
            books.record(level, Movement { kind, change, note: Some(after.id.text()) });
        }
    };
    for line in after.lines.iter() {
        record(
            &line.level,
            line.footprint(after.status).plus(undone.remove(&line.level).unwrap_or_default()),
        );
    }
    undone.into_iter().for_each(|(dropped, change)| record(dropped, change));
    books.put(after, kind);
}
