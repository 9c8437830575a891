//! The steps of a reservation: `POST /v1/reservations/{id}/...`

use actix_web::post;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::{IntoParams, ToSchema};
use utoipa_actix_web::service_config::ServiceConfig;

use super::auth::{Actor, Key};
use super::input::{Input, NoFields};
use super::levels::submit;
use super::openapi::IdempotencyKey;
use super::problem::Problem;
use super::reservations::{HoldSeconds, NewLine, ReservationView, lines};
use super::{Reply, Shared};
use crate::stock::{Lines, Receipt, Request, Step, fingerprint_lines};
use crate::value::fingerprint;

pub fn routes(config: &mut ServiceConfig) {
    config
        .service(extend)
        .service(amend)
        .service(confirm)
        .service(fulfill)
        .service(take_back)
        .service(release)
        .service(cancel);
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "it only describes")]
struct Order {
    #[param(example = "order-1001")]
    id: String,
}

#[derive(utoipa::IntoResponses)]
#[expect(dead_code, reason = "it only describes")]
enum Stepped {
    /// The step is taken, or had been already
    #[response(status = 200)]
    Taken(ReservationView<'static>),
    /// `unknown_reservation`
    #[response(status = 404)]
    Unknown,
    /// `reservation_<status>` when that status forbids the step, `exceeds_reservation`, `insufficient_stock`, or a sale rule
    #[response(status = 409)]
    Forbidden,
}

/// Takes the step that the body `B` describes. `call` is the scope of its idempotency key.
async fn step<B: DeserializeOwned>(
    actor: Actor,
    state: Shared,
    mut input: Input,
    call: &str,
    step: impl FnOnce(B) -> Result<Step, Problem>,
) -> Reply {
    input.query(&[])?;
    let (id, step) = (input.path("id")?, step(input.json().await?)?);
    let receipt = input.scoped_key(call, &id)?.map(|id| Receipt { id, fingerprint: asked(&step) });
    let owner = match actor {
        Actor::Key => None,
        Actor::Shopper(shopper) => Some(shopper.user),
    };
    submit(&state, Request::Step { id, step, owner, receipt }).await
}

/// What a step's body said, however it was written.
fn asked(step: &Step) -> i64 {
    let (lines, option) = match step {
        Step::Confirm { reacquire, lines } => (lines.as_ref(), i64::from(*reacquire)),
        Step::Fulfill(lines) | Step::Cancel(lines) => (lines.as_ref(), 0),
        Step::Return { lines, restock } => (Some(lines), i64::from(*restock)),
        Step::Amend(lines) => (Some(lines), 0),
        Step::Extend { hold_seconds } => (None, *hold_seconds),
        Step::Release | Step::Touch => (None, 0),
    };
    fingerprint(&(lines.map(|lines| fingerprint_lines(lines)), option))
}

fn some_lines(given: Option<Vec<NewLine>>) -> Result<Option<Lines>, Problem> {
    given.map(lines).transpose()
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"hold_seconds": 1800})))]
struct Extension {
    /// Counted from now.
    #[schema(value_type = i64, minimum = 1, maximum = 7776000)]
    hold_seconds: HoldSeconds,
}

/// Give a hold a new deadline
#[utoipa::path(tag = "Reservations", params(Order, IdempotencyKey), request_body = Extension, responses(Stepped))]
#[post("/{id}/extend")]
async fn extend(_: Key, state: Shared, input: Input) -> Reply {
    let extend = |body: Extension| Ok(Step::Extend { hold_seconds: body.hold_seconds.get() });
    step(Actor::Key, state, input, "extend", extend).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"lines": [{"sku": "mug-blue", "quantity": 3}]})))]
struct Amendment {
    /// The whole cart as it should now be.
    #[schema(min_items = 1, max_items = 2000)]
    lines: Vec<NewLine>,
}

/// Change a hold's lines
///
/// All at once or not at all, and without letting go of the units that it keeps.
#[utoipa::path(tag = "Reservations", params(Order, IdempotencyKey), request_body = Amendment, responses(Stepped))]
#[post("/{id}/amend")]
async fn amend(_: Key, state: Shared, input: Input) -> Reply {
    step(Actor::Key, state, input, "amend", |body: Amendment| lines(body.lines).map(Step::Amend))
        .await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({})))]
struct Confirmation {
    /// For a late payment: take an expired hold's units again, if they are there.
    #[serde(default)]
    reacquire: bool,
    /// Confirm only these units. A hold ends once, so the others go back on sale.
    #[schema(min_items = 1, max_items = 2000)]
    lines: Option<Vec<NewLine>>,
}

/// Confirm a hold: it is paid
#[utoipa::path(tag = "Reservations", params(Order, IdempotencyKey), request_body = Option<Confirmation>, responses(Stepped))]
#[post("/{id}/confirm")]
async fn confirm(_: Key, state: Shared, input: Input) -> Reply {
    let confirm = |Confirmation { reacquire, lines }| {
        Ok(Step::Confirm { reacquire, lines: some_lines(lines)? })
    };
    step(Actor::Key, state, input, "confirm", confirm).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({})))]
struct Portion {
    /// Only these units; the reservation stays confirmed while it has others. Give each such call
    /// an `Idempotency-Key` of its own.
    #[schema(min_items = 1, max_items = 2000)]
    lines: Option<Vec<NewLine>>,
}

/// Fulfil a confirmed reservation: it is shipped, and `on_hand` falls
#[utoipa::path(tag = "Reservations", params(Order, IdempotencyKey), request_body = Option<Portion>, responses(Stepped))]
#[post("/{id}/fulfill")]
async fn fulfill(_: Key, state: Shared, input: Input) -> Reply {
    step(Actor::Key, state, input, "fulfill", |Portion { lines }| {
        some_lines(lines).map(Step::Fulfill)
    })
    .await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"lines": [{"sku": "mug-blue", "quantity": 1}], "restock": true})))]
struct Return {
    #[schema(min_items = 1, max_items = 2000)]
    lines: Vec<NewLine>,
    /// Whether the units go back on the shelf.
    restock: bool,
}

/// Take back units that were fulfilled
#[utoipa::path(tag = "Reservations", params(Order, IdempotencyKey), request_body = Return, responses(Stepped))]
#[post("/{id}/returns")]
async fn take_back(_: Key, state: Shared, input: Input) -> Reply {
    let take_back =
        |body: Return| Ok(Step::Return { lines: lines(body.lines)?, restock: body.restock });
    step(Actor::Key, state, input, "returns", take_back).await
}

/// Release a hold
///
/// Releasing an unknown id succeeds and bars that id, so a release that overtakes its reserve
/// strands nothing. A shopper may release their own holds, and bars nothing.
#[utoipa::path(tag = "Reservations", params(("id" = String, Path, example = "order-1002"), IdempotencyKey), responses(Stepped))]
#[post("/{id}/release")]
async fn release(actor: Actor, state: Shared, input: Input) -> Reply {
    step(actor, state, input, "release", |NoFields {}| Ok(Step::Release)).await
}

/// Cancel what hasn't been shipped of a confirmed reservation
#[utoipa::path(tag = "Reservations", params(("id" = String, Path, example = "order-1003"), IdempotencyKey), request_body = Option<Portion>, responses(Stepped))]
#[post("/{id}/cancel")]
async fn cancel(_: Key, state: Shared, input: Input) -> Reply {
    step(Actor::Key, state, input, "cancel", |Portion { lines }| {
        some_lines(lines).map(Step::Cancel)
    })
    .await
}
