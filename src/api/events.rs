//! `GET /v1/events`

use actix_web::get;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;

use super::auth::ReadKey;
use super::input::Input;
use super::movements::Movement;
use super::output::{self, List};
use super::problem::{Code, Problem};
use super::{Reply, Shared};
use crate::stock::{self, Cursor, Happening, MovementKind, Status, Stepped};
use crate::value::{Id, Time};

pub fn routes(config: &mut ServiceConfig) {
    config.service(get_events);
}

#[derive(Serialize, ToSchema)]
struct Event {
    /// Where to go on from once this event is dealt with. No other event has it.
    cursor: String,
    #[serde(flatten)]
    change: EventChange,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
enum EventChange {
    /// A level moved.
    Stock(Movement),
    /// A reservation was made, or took a step. Its movements come before it.
    Reservation {
        at: Time,
        kind: MovementKind,
        reservation: Id,
        /// After the step.
        status: Status,
        #[schema(required)]
        user: Option<Id>,
        #[schema(required)]
        expires_at: Option<Time>,
    },
}

impl From<stock::Event> for Event {
    fn from(stock::Event { cursor, at, happening }: stock::Event) -> Self {
        let change = match happening {
            Happening::Movement(entry) => EventChange::Stock(entry.into()),
            Happening::Step(Stepped { id: reservation, user, kind, status, expires_at }) => {
                EventChange::Reservation { at, kind, reservation, status, user, expires_at }
            }
        };
        Self { cursor: cursor.to_string(), change }
    }
}

/// Follow the changes to stock and reservations
///
/// Oldest first. `next_cursor` is never null here: keep it, and ask again. A reader that does
/// misses nothing and sees nothing twice, and sees each level's and each reservation's events in order.
#[utoipa::path(
    tag = "Integration",
    params(
        ("cursor" = Option<String>, Query, description = "Without one, the oldest event that is kept; `now` skips the past"),
        ("limit" = Option<u32>, Query, description = "100 unless given", minimum = 1, maximum = 1000),
    ),
    responses(
        (status = 200, description = "Fewer than `limit` means that there are no more for now", body = List<Event>),
        (status = 410, description = "`cursor_gone`: events after it have been pruned, or MySQL has lost some before it"),
    ),
)]
#[get("/v1/events")]
async fn get_events(_: ReadKey, state: Shared, input: Input) -> Reply {
    let query = input.query(&["cursor", "limit"])?;
    let cursor = query.one("cursor")?.unwrap_or(Cursor::Oldest);
    let (events, next) =
        state.service.stock.events(cursor, query.limit()?).await?.ok_or_else(|| {
            Problem::new(
                Code::CursorGone,
                "take a new cursor with `cursor=now`, then read the levels afresh",
            )
        })?;
    Ok(output::ok(&List::page(
        events.into_iter().map(Event::from).collect(),
        Some(next.to_string()),
    )))
}
