//! `/v1/reservations`, and the one-line shortcut to it, a deduction.

use actix_web::{get, post};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_actix_web::scope;
use utoipa_actix_web::service_config::ServiceConfig;

use super::auth::{Actor, Key, Reader};
use super::input::{Input, Query};
use super::levels::{level_key, submit};
use super::openapi::{IdempotencyKey, Location, Paging, Sku};
use super::output::{self, List};
use super::problem::Problem;
use super::{Reply, Shared, steps};
use crate::limits::{CART_LINES, HOLD_SECONDS};
use crate::stock::{
    Cart, Hold, LevelKey, Line, Lines, Refusal, Request, Reservation, Status, add_up,
};
use crate::value::{Id, Quantity, Time, Whole, is_default};

pub fn routes(config: &mut ServiceConfig) {
    config.service(
        scope("/v1/reservations")
            .service(reserve)
            .service(list_reservations)
            .service(get_reservation)
            .configure(steps::routes),
    );
}

pub type HoldSeconds = Whole<1, HOLD_SECONDS>;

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
    /// Units shipped so far. This and the next two are absent while they are 0.
    #[serde(skip_serializing_if = "is_default")]
    #[schema(required = false)]
    fulfilled: i64,
    #[serde(skip_serializing_if = "is_default")]
    #[schema(required = false)]
    cancelled: i64,
    /// Of those shipped.
    #[serde(skip_serializing_if = "is_default")]
    #[schema(required = false)]
    returned: i64,
}

impl<'r> From<&'r Reservation> for ReservationView<'r> {
    fn from(reservation: &'r Reservation) -> Self {
        let line = |Line { level, quantity, progress }: &'r Line| LineView {
            sku: &level.sku,
            location: &level.location,
            quantity: *quantity,
            fulfilled: progress.fulfilled,
            cancelled: progress.cancelled,
            returned: progress.returned,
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
    (status = 409, description = "`insufficient_stock`, a sale rule, or `reservation_<status>` for a replay that has lost its units"),
))]
#[post("/{sku}/deductions")]
pub async fn deduct(_: Key, state: Shared, mut input: Input) -> Reply {
    let level = level_key(&input, &["location"])?;
    let Deduction { quantity, id, user } = input.json().await?;
    let lines = [Line::new(level, quantity.get())].into();
    let hold = Hold { asked_seconds: None, default_seconds: 0 };
    let cart = Cart::new(id.or(input.key()?), lines, user, Status::Fulfilled, hold);
    submit(&state, Request::Reserve(cart)).await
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
pub struct NewLine {
    sku: Id,
    location: Option<Id>,
    #[schema(inline)]
    quantity: Quantity,
    #[serde(default, rename = "fulfilled")]
    #[schema(ignore, value_type = Object)]
    _fulfilled: IgnoredAny,
    #[serde(default, rename = "cancelled")]
    #[schema(ignore, value_type = Object)]
    _cancelled: IgnoredAny,
    #[serde(default, rename = "returned")]
    #[schema(ignore, value_type = Object)]
    _returned: IgnoredAny,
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
/// SKU has since sold out. A shopper may make holds for themselves, whose ids are derived from
/// the ones that they send.
#[utoipa::path(tag = "Reservations", params(IdempotencyKey), request_body = NewReservation, responses(
    (status = 201, description = "Reserved", body = ReservationView),
    (status = 404, description = "`unknown_sku`"),
    (status = 409, description = "`insufficient_stock`, a sale rule, or `reservation_<status>` for a replay that has lost its units"),
))]
#[post("")]
async fn reserve(actor: Actor, state: Shared, mut input: Input) -> Reply {
    input.query(&[])?;
    let body: NewReservation = input.json().await?;
    let status = match body.status {
        None | Some(FirstStatus::Held) => Status::Held,
        Some(FirstStatus::Confirmed) => Status::Confirmed,
        Some(FirstStatus::Fulfilled) => Status::Fulfilled,
    };
    let (id, lines) = (body.id.or(input.key()?), lines(body.lines)?);
    let asked_seconds = body.hold_seconds.map(Whole::get);
    let hold = Hold { asked_seconds, default_seconds: state.hold_seconds };
    let cart = match actor {
        Actor::Key => Cart::new(id, lines, body.user, status, hold),
        Actor::Shopper(shopper) => shopper.cart(id, lines, body.user, status, hold)?,
    };
    submit(&state, Request::Reserve(cart)).await
}

pub fn lines(given: Vec<NewLine>) -> Result<Lines, Problem> {
    if !(1..=CART_LINES).contains(&given.len()) {
        return Err(Problem::invalid("lines", format_args!("must have 1 to {CART_LINES} entries")));
    }
    let line =
        |line: NewLine| Line::new(LevelKey::new(line.sku, line.location), line.quantity.get());
    add_up(given.into_iter().map(line)).map_err(|why| Problem::invalid("lines", why))
}

/// List a user's reservations
///
/// A shopper may list their own.
#[utoipa::path(tag = "Reservations", params(("user" = Option<String>, Query, description = "Needed with a key", example = "ada"), Paging), responses(
    (status = 200, description = "Newest first", body = List<ReservationView>),
))]
#[get("")]
async fn list_reservations(Reader(viewer): Reader, state: Shared, input: Input) -> Reply {
    let query = input.query(&["user", "cursor", "limit"])?;
    let user = viewer
        .user(query.one("user")?)?
        .ok_or_else(|| Problem::invalid("user", "must be given"))?;
    let place = |text: String| {
        let (at, id) = text.split_once(' ')?;
        Some((Time(at.parse().ok()?), Id::trusted(id)))
    };
    let before =
        query.cursor()?.map(|text| place(text).ok_or_else(Query::bad_cursor)).transpose()?;
    let (found, next) = state.service.stock.reservations_of(&user, before, query.limit()?).await?;
    let next = next.map(|(at, id)| output::cursor(&format!("{} {id}", at.0)));
    Ok(output::ok(&List::page(found.iter().map(ReservationView::from).collect(), next)))
}

/// Read a reservation
///
/// A shopper may read their own.
#[utoipa::path(tag = "Reservations", params(("id" = String, Path, example = "order-1001")), responses(
    (status = 200, description = "The reservation", body = ReservationView),
    (status = 404, description = "`unknown_reservation`"),
))]
#[get("/{id}")]
async fn get_reservation(Reader(viewer): Reader, state: Shared, input: Input) -> Reply {
    input.query(&[])?;
    let reservation = state.service.stock.reservations.one(input.path("id")?).await?;
    let reservation = reservation.filter(|found| viewer.may_see(found.user.as_ref()));
    Ok(output::ok(&ReservationView::from(&reservation.ok_or(Refusal::UnknownReservation)?)))
}
