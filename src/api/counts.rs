//! `/v1/likes` and `/v1/counters`.

use actix_web::{delete, get, post, put};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_actix_web::scope;
use utoipa_actix_web::service_config::ServiceConfig;

use super::auth::{Actor, Key, ReadKey, Viewer};
use super::input::{Input, NoFields, Query};
use super::openapi::IdempotencyKey;
use super::output::{self, List};
use super::problem::Problem;
use super::{Reply, Shared};
use crate::counters::{Action, CountKey, Counted, Request};
use crate::value::{Delta, Id, Whole};

pub fn routes(config: &mut ServiceConfig) {
    config.service(
        scope("/v1/likes").service(like).service(unlike).service(get_likes).service(list_likes),
    );
    config.service(
        scope("/v1/counters").service(increment).service(get_counter).service(list_counters),
    );
}

#[derive(Serialize, ToSchema)]
pub struct Likes {
    item: Id,
    count: i64,
    /// Whether the user likes it. Absent when the call names no user, and isn't a shopper's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    liked: Option<bool>,
    /// With `include=stored`: the count that MySQL has so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    stored: Option<i64>,
}

#[derive(Serialize, ToSchema)]
struct Counter {
    name: Id,
    count: i64,
    /// With `include=stored`: the count that MySQL has so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    stored: Option<i64>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "it only describes")]
struct ItemAndUser {
    #[param(example = "tshirt-red")]
    item: String,
    #[param(example = "grace")]
    user: String,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes")]
struct Include {
    /// `stored` adds the count that MySQL has so far.
    #[param(pattern = "^stored$")]
    include: Option<String>,
}

/// Like an item
///
/// A user counts once, however often they like it. A shopper may like as themselves.
#[utoipa::path(tag = "Likes and counters", params(ItemAndUser), responses((status = 200, description = "Liked", body = Likes)))]
#[put("/{item}/users/{user}")]
async fn like(actor: Actor, state: Shared, input: Input) -> Reply {
    vote(actor, state, input, true).await
}

/// Take a like back
#[utoipa::path(tag = "Likes and counters", params(ItemAndUser), responses((status = 200, description = "Not liked", body = Likes)))]
#[delete("/{item}/users/{user}")]
async fn unlike(actor: Actor, state: Shared, input: Input) -> Reply {
    vote(actor, state, input, false).await
}

async fn vote(actor: Actor, state: Shared, mut input: Input, liked: bool) -> Reply {
    input.query(&[])?;
    let NoFields {} = input.json().await?;
    let (item, user) = (input.path("item")?, input.path("user")?);
    if let Actor::Shopper(shopper) = actor {
        shopper.is(Some(&user))?;
    }
    let request =
        Request { count: CountKey::likes(item.clone()), action: Action::Like { user, liked } };
    let Counted { count, .. } = state.service.counters.write(request).await??;
    Ok(output::ok(&Likes { item, count, liked: Some(liked), stored: None }))
}

/// Reads counts, with the stored ones if the query asks for them.
async fn read(
    state: &Shared,
    query: &Query<'_>,
    counts: Vec<CountKey>,
    user: Option<&Id>,
) -> Result<impl Iterator<Item = (Id, Counted, Option<i64>)> + use<>, Problem> {
    let counters = &state.service.counters;
    let mut stored = match query.one::<String>("include")?.as_deref() {
        None => Vec::new(),
        // Boxed, since it is rare, and larger than all the rest of the future.
        Some("stored") => Box::pin(counters.stored(&counts)).await?,
        Some(_) => return Err(Problem::invalid("include", "must be `stored`")),
    }
    .into_iter();
    let live = counters.read(&counts, user).await?;
    Ok(counts
        .into_iter()
        .zip(live)
        .map(move |(count, counted)| (count.name, counted, stored.next())))
}

pub async fn likes(
    viewer: &Viewer,
    state: &Shared,
    query: &Query<'_>,
    items: Vec<Id>,
) -> Result<Vec<Likes>, Problem> {
    let user = viewer.user(query.one("user")?)?;
    if query.has("include") && !viewer.has_key() {
        return Err(Problem::forbidden("`include` takes a key"));
    }
    let counts =
        read(state, query, items.into_iter().map(CountKey::likes).collect(), user.as_ref()).await?;
    let likes = |(item, Counted { count, liked, .. }, stored)| Likes {
        item,
        count,
        liked: user.is_some().then_some(liked),
        stored,
    };
    Ok(counts.map(likes).collect())
}

/// Read an item's likes
#[utoipa::path(
    tag = "Likes and counters",
    params(("item" = String, Path, example = "tshirt-red"), ("user" = Option<String>, Query, example = "ada"), Include),
    responses((status = 200, description = "An unknown item counts 0", body = Likes)),
)]
#[get("/{item}")]
async fn get_likes(viewer: Viewer, state: Shared, input: Input) -> Reply {
    let query = input.query(&["user", "include"])?;
    Ok(output::ok(&likes(&viewer, &state, &query, vec![input.path("item")?]).await?[0]))
}

/// Read the likes of up to 100 items
#[utoipa::path(
    tag = "Likes and counters",
    params(("item" = Vec<String>, Query, example = json!(["tshirt-red", "mug"])), ("user" = Option<String>, Query, example = "ada"), Include),
    responses((status = 200, description = "In the order asked", body = List<Likes>)),
)]
#[get("")]
async fn list_likes(viewer: Viewer, state: Shared, input: Input) -> Reply {
    let query = input.query(&["item", "user", "include"])?;
    Ok(output::ok(&List::all_found(likes(&viewer, &state, &query, query.ids("item")?).await?)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"delta": 1})))]
struct Increment {
    /// 1 by default. May be negative.
    #[schema(inline)]
    delta: Option<Delta>,
}

/// Add to a counter
#[utoipa::path(
    tag = "Likes and counters",
    params(("name" = String, Path, example = "views:tshirt-red"), IdempotencyKey),
    request_body = Option<Increment>,
    responses((status = 200, description = "The new count", body = Counter)),
)]
#[post("/{name}/increments")]
async fn increment(_: Key, state: Shared, mut input: Input) -> Reply {
    input.query(&[])?;
    let (name, Increment { delta }) = (input.path("name")?, input.json().await?);
    let action = Action::Add {
        delta: delta.map_or(1, Whole::get),
        receipt: input.scoped_key("increments", &name)?,
    };
    let request = Request { count: CountKey::counter(name.clone()), action };
    let Counted { count, replayed, .. } = state.service.counters.write(request).await??;
    Ok(output::replayed_if(replayed, output::ok(&Counter { name, count, stored: None })))
}

async fn counters(
    state: &Shared,
    query: &Query<'_>,
    names: Vec<Id>,
) -> Result<Vec<Counter>, Problem> {
    let counts =
        read(state, query, names.into_iter().map(CountKey::counter).collect(), None).await?;
    Ok(counts
        .map(|(name, Counted { count, .. }, stored)| Counter { name, count, stored })
        .collect())
}

/// Read a counter
#[utoipa::path(
    tag = "Likes and counters",
    params(("name" = String, Path, example = "views:tshirt-red"), Include),
    responses((status = 200, description = "An unknown counter is 0", body = Counter)),
)]
#[get("/{name}")]
async fn get_counter(_: ReadKey, state: Shared, input: Input) -> Reply {
    let query = input.query(&["include"])?;
    Ok(output::ok(&counters(&state, &query, vec![input.path("name")?]).await?[0]))
}

/// Read up to 100 counters
#[utoipa::path(
    tag = "Likes and counters",
    params(("name" = Vec<String>, Query, example = json!(["views:tshirt-red", "views:mug"])), Include),
    responses((status = 200, description = "In the order asked", body = List<Counter>)),
)]
#[get("")]
async fn list_counters(_: ReadKey, state: Shared, input: Input) -> Reply {
    let query = input.query(&["name", "include"])?;
    Ok(output::ok(&List::all_found(counters(&state, &query, query.ids("name")?).await?)))
}
