//! `/v1/stock`: levels, and their history.

use actix_web::http::StatusCode;
use actix_web::{get, post, put};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use utoipa::ToSchema;
use utoipa_actix_web::scope;
use utoipa_actix_web::service_config::ServiceConfig;

use super::auth::{Key, ReadKey};
use super::input::Input;
use super::openapi::{IdempotencyKey, Location, Paging, Sku};
use super::output::{self, List};
use super::problem::Problem;
use super::reservations::{self, ReservationView};
use super::{Reply, Shared};
use crate::limits::REASON_BYTES;
use crate::stock::{
    Done, Entry, Guard, How, Level, LevelKey, MovementKind, Receipt, Refusal, Request, Subject,
};
use crate::value::{Delta, Id, Quantity, Time, Units, Whole, fingerprint};

pub fn routes(config: &mut ServiceConfig) {
    config.service(
        scope("/v1/stock")
            .service(reservations::deduct)
            .service(get_level)
            .service(set_level)
            .service(get_levels)
            .service(adjust)
            .service(get_movements),
    );
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Level)]
pub struct LevelView {
    sku: Id,
    location: Id,
    /// What a warehouse would count.
    on_hand: i64,
    /// In carts that aren't paid yet.
    held: i64,
    /// Paid, and not shipped yet.
    confirmed: i64,
    /// `on_hand - held - confirmed`, never below 0.
    available: i64,
}

impl From<Level> for LevelView {
    fn from(Level { key, figures, .. }: Level) -> Self {
        Self {
            sku: key.sku,
            location: key.location,
            on_hand: figures.on_hand,
            held: figures.held,
            confirmed: figures.confirmed,
            available: figures.available(),
        }
    }
}

/// The level that the path and the query name.
pub fn level_key(input: &Input, known: &[&str]) -> Result<LevelKey, Problem> {
    Ok(LevelKey::new(input.path("sku")?, input.query(known)?.one("location")?))
}

/// Sends a request to the ledger, and its answer to the caller.
pub async fn submit(state: &Shared, request: Request) -> Reply {
    let reserves = matches!(request, Request::Reserve(_));
    let Done { subject, how } = state.service.stock.submit(request).await??;
    let status = if reserves || how == How::Created { StatusCode::CREATED } else { StatusCode::OK };
    let response = match subject {
        Subject::Level(level) => output::json(status, &LevelView::from(level)),
        Subject::Reservation(reservation) => {
            output::json(status, &ReservationView::from(&reservation))
        }
    };
    Ok(output::replayed_if(how == How::Replayed, response))
}

/// Read a level
#[utoipa::path(tag = "Stock", params(Sku, Location), responses(
    (status = 200, description = "The level", body = LevelView),
    (status = 404, description = "`unknown_sku`"),
))]
#[get("/{sku}")]
async fn get_level(_: ReadKey, state: Shared, input: Input) -> Reply {
    let key = level_key(&input, &["location"])?;
    let level = state.service.stock.levels.one(key.clone()).await?;
    Ok(output::ok(&LevelView::from(level.ok_or_else(|| Refusal::UnknownSku(vec![key]))?)))
}

/// Read up to 100 levels
#[utoipa::path(tag = "Stock", params(("sku" = Vec<String>, Query, example = json!(["tshirt-red-m", "mug-blue"])), Location), responses(
    (status = 200, description = "The levels, in the order asked", body = List<LevelView>),
))]
#[get("")]
async fn get_levels(_: ReadKey, state: Shared, input: Input) -> Reply {
    let query = input.query(&["sku", "location"])?;
    let (skus, location) = (query.ids("sku")?, query.one::<Id>("location")?);
    let keys = skus.iter().map(|sku| LevelKey::new(sku.clone(), location.clone())).collect();
    let levels = state.service.stock.levels.many(keys).await?;
    Ok(output::ok(&List::asked(skus, levels.into_iter().map(|level| level.map(LevelView::from)))))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"on_hand": 100, "force": true})))]
struct SetLevel {
    #[schema(inline)]
    on_hand: Units,
    /// The `on_hand` that you last read. If there have been sales since, the call is refused.
    #[schema(inline)]
    expected_on_hand: Option<Units>,
    /// Overwrite whatever is there.
    #[serde(default)]
    force: bool,
    /// Only checked against the query's, so that a level that was read can be sent back.
    location: Option<Id>,
    #[serde(default, rename = "sku")]
    #[schema(ignore, value_type = Object)]
    _sku: IgnoredAny,
    #[serde(default, rename = "held")]
    #[schema(ignore, value_type = Object)]
    _held: IgnoredAny,
    #[serde(default, rename = "confirmed")]
    #[schema(ignore, value_type = Object)]
    _confirmed: IgnoredAny,
    #[serde(default, rename = "available")]
    #[schema(ignore, value_type = Object)]
    _available: IgnoredAny,
}

/// Create or recount a level
///
/// Changing an existing level takes `expected_on_hand` or `force`, so that a stale form can't
/// erase sales. A count below `held + confirmed` is accepted, since it is the truth.
#[utoipa::path(tag = "Stock", params(Sku, Location), request_body = SetLevel, responses(
    (status = 200, description = "Recounted", body = LevelView),
    (status = 201, description = "Created", body = LevelView),
    (status = 404, description = "`unknown_sku`: units were expected, and there is no such level"),
    (status = 409, description = "`stock_changed`"),
))]
#[put("/{sku}")]
async fn set_level(_: Key, state: Shared, mut input: Input) -> Reply {
    let level = level_key(&input, &["location"])?;
    let body: SetLevel = input.json().await?;
    if body.location.is_some_and(|location| location != level.location) {
        let why =
            format_args!("the URL names `{}`; choose another with ?location=", level.location);
        return Err(Problem::invalid("location", why));
    }
    let guard = match (body.expected_on_hand, body.force) {
        (Some(_), true) => return Err(Problem::invalid("force", "can't go with expected_on_hand")),
        (Some(expected), false) => Guard::OnHand(expected.get()),
        (None, true) => Guard::Force,
        (None, false) => Guard::Absent,
    };
    submit(&state, Request::Set { level, on_hand: body.on_hand.get(), guard }).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"delta": 20, "reason": "delivery"})))]
struct Adjustment {
    #[schema(inline)]
    delta: Delta,
    /// Kept in the history. Up to 500 bytes.
    #[schema(value_type = Option<String>)]
    reason: Option<SmolStr>,
}

/// Add or remove units
#[utoipa::path(tag = "Stock", params(Sku, Location, IdempotencyKey), request_body = Adjustment, responses(
    (status = 200, description = "The level", body = LevelView),
    (status = 404, description = "`unknown_sku`"),
    (status = 409, description = "`insufficient_stock`: `on_hand` would go below 0"),
))]
#[post("/{sku}/adjustments")]
async fn adjust(_: Key, state: Shared, mut input: Input) -> Reply {
    let level = level_key(&input, &["location"])?;
    let Adjustment { delta, reason } = input.json().await?;
    if reason.as_ref().is_some_and(|reason| reason.len() > REASON_BYTES) {
        return Err(Problem::invalid(
            "reason",
            format_args!("must be at most {REASON_BYTES} bytes long"),
        ));
    }
    let receipt = input.scoped_key("adjustments", &level.sku)?;
    let receipt = receipt
        .map(|id| Receipt { id, fingerprint: fingerprint(&(&level.location, delta, &reason)) });
    submit(&state, Request::Adjust { level, delta: delta.get(), reason, receipt }).await
}

#[derive(Serialize, ToSchema)]
struct Movement {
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
    fn from(Entry { seq, at, movement, balance }: Entry) -> Self {
        let (reservation, reason) = match movement.kind {
            MovementKind::Adjusted => (None, movement.note),
            _ => (movement.note, None),
        };
        Self {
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
async fn get_movements(_: ReadKey, state: Shared, input: Input) -> Reply {
    const KNOWN: &[&str] = &["location", "cursor", "limit"];
    let (key, query) = (level_key(&input, KNOWN)?, input.query(KNOWN)?);
    let before_seq = query.one::<Quantity>("cursor")?.map(Whole::get);
    let limit = query.limit()?;

    let entries = state.service.stock.movements(key.clone(), before_seq, limit).await?;
    let entries = entries.ok_or_else(|| Refusal::UnknownSku(vec![key]))?;
    let next_cursor =
        entries.last().filter(|oldest| oldest.seq > 1).map(|oldest| oldest.seq.to_string());
    Ok(output::ok(&List::page(entries.into_iter().map(Movement::from).collect(), next_cursor)))
}
