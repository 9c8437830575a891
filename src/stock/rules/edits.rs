//! Recounts and adjustments.

use smol_str::SmolStr;

use super::level;
use crate::limits::MAX_NUMBER;
use crate::stock::books::Books;
use crate::stock::{
    Change, Edit, Figures, Guard, How, LevelKey, Movement, MovementKind, Refusal, Shortfall,
};

pub fn apply(books: &mut Books, Edit { level, change }: &Edit) -> Result<How, Refusal> {
    match change {
        Change::Set { on_hand, guard } => set(books, level, *on_hand, *guard),
        Change::Adjust { delta, reason } => adjust(books, level, *delta, reason),
    }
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
        (None, Guard::OnHand(1.., _)) => return Err(Refusal::UnknownSku(vec![key.clone()])),
        (None, _) => {
            books.open_level(key);
            (0, How::Created)
        }
        (Some(level), Guard::OnHand(expected, version))
            if level.figures.on_hand != expected
                || version.is_some_and(|version| version != level.on_hand_version()) =>
        {
            return Err(Refusal::StockChanged(level.clone().into()));
        }
        (Some(level), _) if level.figures.on_hand == on_hand => return Ok(How::Applied),
        (Some(level), Guard::Absent) => return Err(Refusal::StockChanged(level.clone().into())),
        (Some(level), _) => (level.figures.on_hand, How::Applied),
    };
    let change = Figures::on_hand(on_hand - before);
    books.record(key, Movement { kind: MovementKind::Set, change, note: None });
    Ok(how)
}
