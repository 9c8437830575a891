//! A level's history.

use actix_web::get;
use serde::Serialize;
use smol_str::SmolStr;
use utoipa::ToSchema;

use super::auth::ReadKey;
use super::input::{Input, Query};
use super::levels::level_key;
use super::openapi::{Location, Paging, Sku};
use super::output::{self, List};
use super::{Reply, Shared};
use crate::stock::{Entry, MovementKind, Refusal};
use crate::value::{Id, Quantity, Time};

#[derive(Serialize, ToSchema)]
pub struct Movement {
    sku: Id,
    location: Id,
    /// Counts the level's movements from 1, without gaps.
    seq: i64,
    at: Time,
    kind: MovementKind,
    #[schema(value_type = Option<String>)]
    reservation: Option<SmolStr>,
    #[schema(value_type = Option<String>)]
    reason: Option<SmolStr>,
    on_hand_delta: i64,
    held_delta: i64,
    confirmed_delta: i64,
    /// After the movement, as are `held` and `confirmed`.
    on_hand: i64,
    held: i64,
    confirmed: i64,
}

impl From<Entry> for Movement {
    fn from(Entry { level, seq, at, movement, balance }: Entry) -> Self {
        let (reservation, reason) = match movement.kind {
            MovementKind::Adjusted => (None, movement.note),
            _ => (movement.note, None),
        };
        Self {
            sku: level.sku,
            location: level.location,
            seq,
            at,
            kind: movement.kind,
            reservation,
            reason,
            on_hand_delta: movement.change.on_hand,
            held_delta: movement.change.held,
            confirmed_delta: movement.change.confirmed,
            on_hand: balance.on_hand,
            held: balance.held,
            confirmed: balance.confirmed,
        }
    }
}

/// Read a level's history
#[utoipa::path(tag = "Stock", params(Sku, Location, Paging), responses(
    (status = 200, description = "Movements, newest first", body = List<Movement>),
    (status = 404, description = "`unknown_sku`"),
))]
#[get("/{sku}/movements")]
pub async fn get_movements(_: ReadKey, state: Shared, input: Input) -> Reply {
    const KNOWN: &[&str] = &["location", "cursor", "limit"];
    let (key, query) = (level_key(&input, KNOWN)?, input.query(KNOWN)?);
    let before_seq = query.cursor()?.map(|seq| seq.parse().map_err(|_| Query::bad_cursor()));
    let before_seq = before_seq.transpose()?.map(Quantity::get);
    let limit = query.limit()?;

    let entries = state.service.stock.movements(key.clone(), before_seq, limit).await?;
    let entries = entries.ok_or_else(|| Refusal::UnknownSku(vec![key]))?;
    let is_first = |entry: &Entry| entry.seq == 1 || entry.movement.kind == MovementKind::Opening;
    let next_cursor = entries
        .last()
        .filter(|oldest| !is_first(oldest))
        .map(|oldest| output::cursor(&oldest.seq.to_string()));
    Ok(output::ok(&List::page(entries.into_iter().map(Movement::from).collect(), next_cursor)))
}
