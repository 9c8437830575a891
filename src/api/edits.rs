//! Recounts and adjustments of a level.

use actix_web::{post, put};
use serde::Deserialize;
use serde::de::IgnoredAny;
use smol_str::SmolStr;
use utoipa::ToSchema;

use super::auth::Key;
use super::input::Input;
use super::levels::{LevelView, level_key, submit};
use super::openapi::{IdempotencyKey, Location, Sku};
use super::problem::Problem;
use super::{Reply, Shared};
use crate::limits::REASON_BYTES;
use crate::stock::{Change, Edit, Guard, Receipt, Request};
use crate::value::{Delta, Id, Invalid, Units, fingerprint};

pub fn recount(on_hand: Units, expected: Option<Units>, force: bool) -> Result<Change, Invalid> {
    let guard = match (expected, force) {
        (Some(_), true) => return Err(Invalid::new("force", "can't go with expected_on_hand")),
        (Some(expected), false) => Guard::OnHand(expected.get(), None),
        (None, true) => Guard::Force,
        (None, false) => Guard::Absent,
    };
    Ok(Change::Set { on_hand: on_hand.get(), guard })
}

pub fn adjustment(delta: Delta, reason: Option<SmolStr>) -> Result<Change, Invalid> {
    if reason.as_ref().is_some_and(|reason| reason.len() > REASON_BYTES) {
        return Err(Invalid::new(
            "reason",
            format_args!("must be at most {REASON_BYTES} bytes long"),
        ));
    }
    Ok(Change::Adjust { delta: delta.get(), reason })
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
pub async fn set_level(_: Key, state: Shared, mut input: Input) -> Reply {
    let level = level_key(&input, &["location"])?;
    let body: SetLevel = input.json().await?;
    if body.location.is_some_and(|location| location != level.location) {
        let why =
            format_args!("the URL names `{}`; choose another with ?location=", level.location);
        return Err(Problem::invalid("location", why));
    }
    let change = recount(body.on_hand, body.expected_on_hand, body.force)?;
    submit(&state, Request::Edit(Edit { level, change }, None)).await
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
pub async fn adjust(_: Key, state: Shared, mut input: Input) -> Reply {
    let level = level_key(&input, &["location"])?;
    let Adjustment { delta, reason } = input.json().await?;
    let receipt = input.scoped_key("adjustments", &level.sku)?;
    let receipt = receipt
        .map(|id| Receipt { id, fingerprint: fingerprint(&(&level.location, delta, &reason)) });
    let change = adjustment(delta, reason)?;
    submit(&state, Request::Edit(Edit { level, change }, receipt)).await
}
