//! `/v1/reservations`, and the one-line shortcut to it, a deduction.

use actix_web::{get, post};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_actix_web::scope;
use utoipa_actix_web::service_config::ServiceConfig;

use super::auth::{Key, ReadKey};
use super::input::{Input, NoFields};
use super::levels::{level_key, submit};
use super::openapi::{IdempotencyKey, Location, Sku};
use super::problem::Problem;
use super::{Reply, Shared, output};
use crate::limits::{CART_LINES, HOLD_SECONDS};
use crate::stock::{
    Cart, Hold, LevelKey, Line, Receipt, Refusal, Request, Reservation, Status, Step,
};
use crate::value::{Id, Quantity, Time, Whole, fingerprint};

pub fn routes(config: &mut ServiceConfig) {
    config.service(
        scope("/v1/reservations")
            .service(reserve)
            .service(get_reservation)
            .service(extend)
            .service(confirm)
            .service(fulfill)
            .service(release)
            .service(cancel),
    );
}

type HoldSeconds = Whole<1, HOLD_SECONDS>;

#[derive(Serialize, ToSchema)]
#[schema(as = Reservation)]
pub struct ReservationView<'r> {
    id: &'r Id,
    status: Status,
    lines: Vec<LineView<'r>>,
    #[schema(required)]
    user: Option<&'r Id>,
    created_at: Time,
    /// The deadline of a reservation that is held or has expired.
    #[schema(required)]
    expires_at: Option<Time>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Line)]
struct LineView<'r> {
    sku: &'r Id,
    location: &'r Id,
    quantity: i64,
}

impl<'r> From<&'r Reservation> for ReservationView<'r> {
    fn from(reservation: &'r Reservation) -> Self {
        let line = |Line { level, quantity }: &'r Line| LineView {
            sku: &level.sku,
            location: &level.location,
            quantity: *quantity,
        };
        Self {
            id: &reservation.id,
            status: reservation.status,
            lines: reservation.lines.iter().map(line).collect(),
            user: reservation.user.as_ref(),
            created_at: reservation.created_at,
            expires_at: reservation.expires_at,
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"quantity": 1})))]
struct Deduction {
    #[schema(inline)]
    quantity: Quantity,
    /// The reservation's id, and the request's key. Else the `Idempotency-Key`, else generated.
    id: Option<Id>,
    user: Option<Id>,
}

/// Sell units in one step
///
/// Makes a one-line reservation that is already fulfilled. The sale is in MySQL before the answer
/// is sent.
#[utoipa::path(tag = "Stock", params(Sku, Location, IdempotencyKey), request_body = Deduction, responses(
    (status = 201, description = "Sold", body = ReservationView),
    (status = 404, description = "`unknown_sku`"),
    (status = 409, description = "`insufficient_stock`, or `reservation_<status>` for a replay that has lost its units"),
))]
#[post("/{sku}/deductions")]
pub async fn deduct(_: Key, state: Shared, mut input: Input) -> Reply {
    let level = level_key(&input, &["location"])?;
    let Deduction { quantity, id, user } = input.json().await?;
    let lines = vec![Line { level, quantity: quantity.get() }];
    place(&state, id.or(input.key()?), lines, user, Status::Fulfilled, None).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"lines": [{"sku": "tshirt-red-m", "quantity": 2}, {"sku": "mug-blue", "quantity": 1}], "user": "ada"})))]
struct NewReservation {
    /// Lines for one level add up.
    #[schema(min_items = 1, max_items = 2000)]
    lines: Vec<NewLine>,
    /// The reservation's id, and the request's key. Else the `Idempotency-Key`, else generated.
    id: Option<Id>,
    user: Option<Id>,
    /// 15 minutes by default.
    #[schema(inline)]
    hold_seconds: Option<HoldSeconds>,
    #[schema(inline)]
    status: Option<FirstStatus>,
    #[serde(default, rename = "created_at")]
    #[schema(ignore, value_type = Object)]
    _created_at: IgnoredAny,
    #[serde(default, rename = "expires_at")]
    #[schema(ignore, value_type = Object)]
    _expires_at: IgnoredAny,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewLine {
    sku: Id,
    location: Option<Id>,
    #[schema(inline)]
    quantity: Quantity,
}

/// `held` by default.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum FirstStatus {
    Held,
    Confirmed,
    Fulfilled,
}

/// Reserve a cart
///
/// It is taken whole or not at all. A retry with the same key finds its reservation, even when the
/// SKU has since sold out.
#[utoipa::path(tag = "Reservations", params(IdempotencyKey), request_body = NewReservation, responses(
    (status = 201, description = "Reserved", body = ReservationView),
    (status = 404, description = "`unknown_sku`"),
    (status = 409, description = "`insufficient_stock`, or `reservation_<status>` for a replay that has lost its units"),
))]
#[post("")]
async fn reserve(_: Key, state: Shared, mut input: Input) -> Reply {
    input.query(&[])?;
    let body: NewReservation = input.json().await?;
    if !(1..=CART_LINES).contains(&body.lines.len()) {
        return Err(Problem::invalid("lines", format_args!("must have 1 to {CART_LINES} entries")));
    }
    let line = |line: NewLine| Line {
        level: LevelKey::new(line.sku, line.location),
        quantity: line.quantity.get(),
    };
    let status = match body.status {
        None | Some(FirstStatus::Held) => Status::Held,
        Some(FirstStatus::Confirmed) => Status::Confirmed,
        Some(FirstStatus::Fulfilled) => Status::Fulfilled,
    };
    let lines = body.lines.into_iter().map(line).collect();
    place(&state, body.id.or(input.key()?), lines, body.user, status, body.hold_seconds).await
}

async fn place(
    state: &Shared,
    id: Option<Id>,
    lines: Vec<Line>,
    user: Option<Id>,
    status: Status,
    hold_seconds: Option<HoldSeconds>,
) -> Reply {
    let hold =
        Hold { asked_seconds: hold_seconds.map(Whole::get), default_seconds: state.hold_seconds };
    let cart =
        Cart::new(id, lines, user, status, hold).map_err(|why| Problem::invalid("lines", why))?;
    submit(state, Request::Reserve(cart)).await
}

/// Read a reservation
#[utoipa::path(tag = "Reservations", params(("id" = String, Path, example = "order-1001")), responses(
    (status = 200, description = "The reservation", body = ReservationView),
    (status = 404, description = "`unknown_reservation`"),
))]
#[get("/{id}")]
async fn get_reservation(_: ReadKey, state: Shared, input: Input) -> Reply {
    input.query(&[])?;
    let reservation = state.service.stock.reservations.one(input.path("id")?).await?;
    Ok(output::ok(&ReservationView::from(&reservation.ok_or(Refusal::UnknownReservation)?)))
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
    /// `reservation_<status>` when that status forbids the step, or `insufficient_stock`
    #[response(status = 409)]
    Forbidden,
}

/// Takes the step that the body `B` describes. `call` is the scope of its idempotency key.
async fn step<B: serde::de::DeserializeOwned + Serialize>(
    state: Shared,
    mut input: Input,
    call: &str,
    step: impl FnOnce(B) -> Step,
) -> Reply {
    input.query(&[])?;
    let (id, body) = (input.path("id")?, input.json::<B>().await?);
    let receipt =
        input.scoped_key(call, &id)?.map(|id| Receipt { id, fingerprint: fingerprint(&body) });
    submit(&state, Request::Step { id, step: step(body), receipt }).await
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"hold_seconds": 1800})))]
struct Extension {
    /// Counted from now.
    #[schema(inline)]
    hold_seconds: HoldSeconds,
}

/// Give a hold a new deadline
#[utoipa::path(tag = "Reservations", params(("id" = String, Path, example = "order-1001"), IdempotencyKey), request_body = Extension, responses(Stepped))]
#[post("/{id}/extend")]
async fn extend(_: Key, state: Shared, input: Input) -> Reply {
    step(state, input, "extend", |body: Extension| Step::Extend {
        hold_seconds: body.hold_seconds.get(),
    })
    .await
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({})))]
struct Confirmation {
    /// For a late payment: take an expired hold's units again, if they are there.
    #[serde(default)]
    reacquire: bool,
}

/// Confirm a hold: it is paid
#[utoipa::path(tag = "Reservations", params(("id" = String, Path, example = "order-1001"), IdempotencyKey), request_body = Option<Confirmation>, responses(Stepped))]
#[post("/{id}/confirm")]
async fn confirm(_: Key, state: Shared, input: Input) -> Reply {
    step(state, input, "confirm", |Confirmation { reacquire }| Step::Confirm { reacquire }).await
}

/// Fulfil a confirmed reservation: it is shipped, and `on_hand` falls
#[utoipa::path(tag = "Reservations", params(("id" = String, Path, example = "order-1001"), IdempotencyKey), responses(Stepped))]
#[post("/{id}/fulfill")]
async fn fulfill(_: Key, state: Shared, input: Input) -> Reply {
    step(state, input, "fulfill", |NoFields {}| Step::Fulfill).await
}

/// Release a hold
///
/// Releasing an unknown id succeeds and bars that id, so a release that overtakes its reserve
/// strands nothing.
#[utoipa::path(tag = "Reservations", params(("id" = String, Path, example = "order-1002"), IdempotencyKey), responses(Stepped))]
#[post("/{id}/release")]
async fn release(_: Key, state: Shared, input: Input) -> Reply {
    step(state, input, "release", |NoFields {}| Step::Release).await
}

/// Cancel a confirmed reservation
#[utoipa::path(tag = "Reservations", params(("id" = String, Path, example = "order-1003"), IdempotencyKey), responses(Stepped))]
#[post("/{id}/cancel")]
async fn cancel(_: Key, state: Shared, input: Input) -> Reply {
    step(state, input, "cancel", |NoFields {}| Step::Cancel).await
}
