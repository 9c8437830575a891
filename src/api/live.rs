//! `GET /v1/live`: Server-Sent Events.

use std::convert::Infallible;
use std::time::Duration;

use actix_web::http::header;
use actix_web::{HttpResponse, get};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::time::timeout;
use utoipa_actix_web::service_config::ServiceConfig;

use super::auth::Viewer;
use super::input::Input;
use super::openapi::Location;
use super::problem::{Code, Problem};
use super::{Reply, Shared};
use crate::live::{Subject, Subscription};
use crate::stock::LevelKey;
use crate::value::{Id, Time, Whole};

/// Keeps proxies from closing a quiet stream, and finds the clients that have gone.
const HEARTBEAT: Duration = Duration::from_secs(10);

pub fn routes(config: &mut ServiceConfig) {
    config.service(follow);
}

/// Follow availability and like counts
///
/// A stream of Server-Sent Events: the current values, then each one that has changed, up to ten
/// times a second. `event: stock` has `{"sku", "location", "available"}`, and `event: likes` has
/// `{"item", "count"}`. It ends when a shopper's token expires or the instance stops; connect again.
#[utoipa::path(
    tag = "Frontends",
    params(
        ("sku" = Option<Vec<String>>, Query, description = "Up to 100", example = json!(["mug-blue"])),
        ("item" = Option<Vec<String>>, Query, description = "Up to 100", example = json!(["mug"])),
        Location,
        ("seconds" = Option<u32>, Query, description = "End the stream after this long, as Swagger UI needs", minimum = 1, maximum = 86400, example = 1),
    ),
    responses((status = 200, description = "The stream", body = String, content_type = "text/event-stream")),
)]
#[get("/v1/live")]
async fn follow(viewer: Viewer, state: Shared, input: Input) -> Reply {
    let query = input.query(&["sku", "item", "location", "seconds"])?;
    let location = query.one::<Id>("location")?;
    let levels = query
        .any_ids("sku")?
        .into_iter()
        .map(|sku| Subject::Level(LevelKey::new(sku, location.clone())));
    let subjects: Vec<_> =
        levels.chain(query.any_ids("item")?.into_iter().map(Subject::Likes)).collect();
    if subjects.is_empty() {
        return Err(Problem::invalid("sku", "give at least one `sku` or `item`"));
    }
    let asked_ms = query.one::<Whole<1, 86_400>>("seconds")?.map(|seconds| seconds.get() * 1000);
    let (shopper, token_ms) = match viewer {
        Viewer::Shopper(shopper) => {
            (Some(shopper.user), Some(shopper.expires_at.0 - Time::here().0))
        }
        _ => (None, None),
    };
    let life = asked_ms.into_iter().chain(token_ms).min();
    let life = life.map_or(Duration::MAX, |ms| Duration::from_millis(ms.max(0).unsigned_abs()));

    // The body is only asked for more when the client has room, so a slow one just skips values.
    let next = async |mut subscription: Subscription| {
        let text = match timeout(HEARTBEAT, subscription.changes()).await {
            Ok(changes) => changes.iter().map(event).collect(),
            Err(_) => ":\n\n".to_owned(),
        };
        Some((Ok::<_, Infallible>(Bytes::from(text)), subscription))
    };
    let end = timeout(life, state.draining.clone().cancelled_owned());
    let subscription = state.service.live.subscribe(subjects, shopper).await?;
    let too_many = || Problem::new(Code::RateLimited, "this shopper has too many streams open");
    let events = stream::unfold(subscription.ok_or_else(too_many)?, next).take_until(end);
    Ok(HttpResponse::Ok()
        .content_type("text/event-stream")
        .insert_header((header::CACHE_CONTROL, "no-store"))
        // Or nginx would hold events back.
        .insert_header(("x-accel-buffering", "no"))
        .streaming(events))
}

fn event((subject, value): &(Subject, i64)) -> String {
    let (name, data) = match subject {
        Subject::Level(LevelKey { sku, location }) => {
            ("stock", json!({"sku": sku, "location": location, "available": value}))
        }
        Subject::Likes(item) => ("likes", json!({"item": item, "count": value})),
    };
    format!("event: {name}\ndata: {data}\n\n")
}
