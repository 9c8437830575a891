//! Whether a reservation may take more units: the sale's times, the user's limits, and the stock.

use foldhash::HashMap;

use super::known;
use crate::stock::books::Books;
use crate::stock::buyers::Standing;
use crate::stock::{Level, LevelKey, Line, Refusal, Reservation, Shortfall, Status};

/// Checks the lines that `after` adds to `before`, and marks those that count against a limit.
pub fn admit(
    books: &Books,
    before: Option<&Reservation>,
    mut after: Reservation,
    shopper_units: Option<i64>,
) -> Result<Reservation, Refusal> {
    known(books, &after.lines)?;
    let owned = before.filter(|before| before.status.has_units()).map(|before| &*before.lines);
    let owned: HashMap<&LevelKey, i64> =
        owned.unwrap_or_default().iter().map(|line| (&line.level, line.quantity)).collect();
    let had = |line: &Line| owned.get(&line.level).copied().unwrap_or(0);
    // A late payment is for an order that was made in time.
    let is_late_payment = before.is_some_and(|before| before.status == Status::Expired);

    let (mut limited, mut short) = (Vec::new(), Vec::new());
    for (n, line) in after.lines.iter().enumerate().filter(|(_, line)| line.quantity > had(line)) {
        let level = &books.levels[&line.level];
        if !is_late_payment {
            on_sale(books, level)?;
        }
        limited.extend(level.rules.limit_per_user.map(|limit| (n, level, limit)));
        let available = level.supply(after.status) + had(line);
        if available < line.quantity {
            short.push(Shortfall {
                level: line.level.clone(),
                requested: line.quantity,
                available,
            });
        }
    }

    for &(n, level, _) in &limited {
        let line = &mut std::sync::Arc::make_mut(&mut after.lines)[n];
        line.progress.counted_since_ms = Some(level.rules.limited_since_ms);
    }
    let standing = standing_after(books, before, &after);
    for (_, Level { key, rules, .. }, limit) in limited {
        let standing = standing.as_ref().ok_or_else(|| Refusal::UserNeeded(key.sku.clone()))?;
        if standing.taken(&key.sku, rules) > limit {
            return Err(Refusal::UserLimitReached(key.sku.clone(), limit));
        }
    }
    if let Some((most, standing)) = shopper_units.zip(standing)
        && standing.held > most
    {
        return Err(Refusal::HoldLimitReached(most));
    }
    if short.is_empty() { Ok(after) } else { Err(Refusal::InsufficientStock(short)) }
}

fn on_sale(books: &Books, Level { key, rules, .. }: &Level) -> Result<(), Refusal> {
    if rules.starts_at().is_some_and(|start| books.now < start) {
        return Err(Refusal::SaleNotStarted(key.sku.clone()));
    }
    if rules.ends_at().is_some_and(|end| end <= books.now) {
        return Err(Refusal::SaleEnded(key.sku.clone()));
    }
    Ok(())
}

/// The user's standing once `after` has taken the place of `before`, if either has a part in it.
pub fn standing_after(
    books: &Books,
    before: Option<&Reservation>,
    after: &Reservation,
) -> Option<Standing> {
    let user = after.user.as_ref()?;
    (after.is_counted() || before.is_some_and(Reservation::is_counted)).then(|| {
        let mut standing =
            books.buyers.get(user).map(|buyer| buyer.standing.clone()).unwrap_or_default();
        before.inspect(|before| standing.count(before, -1));
        standing.count(after, 1);
        standing
    })
}
