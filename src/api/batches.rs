//! `/v1/batches`: many changes in one call, with a result for each.

use actix_web::post;
use futures_util::future::join_all;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use smol_str::SmolStr;
use utoipa::ToSchema;
use utoipa_actix_web::scope;
use utoipa_actix_web::service_config::ServiceConfig;

use super::auth::Key;
use super::edits::{adjustment, recount};
use super::input::{self, Input};
use super::levels::LevelView;
use super::openapi::IdempotencyKey;
use super::output::{self, List};
use super::problem::Problem;
use super::products::raw;
use super::{Reply, Shared};
use crate::catalog::{self, Conditions, Draft, Product, Write, Written};
use crate::limits::{BATCH_BODY_BYTES, BATCH_ENTRIES, BODY_BYTES};
use crate::stock::{Done, Edit, How, LevelKey, Receipt, Request, Subject};
use crate::value::{Delta, Id, Invalid, Units, fingerprint};

pub fn routes(config: &mut ServiceConfig) {
    config.service(scope("/v1/batches").service(edit_levels).service(put_products));
}

/// The entries, still unread, so that a bad one costs only itself.
async fn entries(input: &mut Input) -> Result<Vec<Box<RawValue>>, Problem> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Batch {
        items: Vec<Box<RawValue>>,
    }
    input.query(&[])?;
    let Batch { items } = input::parse(&input.bytes(BATCH_BODY_BYTES).await?)?;
    if !(1..=BATCH_ENTRIES).contains(&items.len()) {
        return Err(Problem::invalid(
            "items",
            format_args!("must have 1 to {BATCH_ENTRIES} entries"),
        ));
    }
    Ok(items)
}

fn read<T: DeserializeOwned>(entry: &RawValue) -> Result<T, Problem> {
    if entry.get().len() > BODY_BYTES {
        return Err(input::too_large(BODY_BYTES));
    }
    input::parse(entry.get().as_bytes())
}

#[derive(ToSchema)]
#[schema(examples(json!({"items": [
    {"sku": "poster", "on_hand": 40, "force": true}, {"sku": "mug-blue", "delta": 12, "reason": "delivery"}
]})))]
#[expect(dead_code, reason = "it only describes")]
struct StockBatch {
    #[schema(min_items = 1, max_items = 1000)]
    items: Vec<StockEntry>,
}

/// A recount has `on_hand`, and an adjustment `delta`. The other fields are those of their calls.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct StockEntry {
    sku: Id,
    location: Option<Id>,
    #[schema(inline)]
    on_hand: Option<Units>,
    #[schema(inline)]
    expected_on_hand: Option<Units>,
    #[serde(default)]
    force: bool,
    #[schema(inline)]
    delta: Option<Delta>,
    #[schema(value_type = Option<String>)]
    reason: Option<SmolStr>,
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

impl TryFrom<StockEntry> for Edit {
    type Error = Invalid;

    fn try_from(entry: StockEntry) -> Result<Self, Invalid> {
        let change = match (entry.on_hand, entry.delta) {
            (Some(_), None) if entry.reason.is_some() => {
                Err(Invalid::new("reason", "goes with delta"))
            }
            (Some(on_hand), None) => recount(on_hand, entry.expected_on_hand, entry.force),
            (None, Some(_)) if entry.expected_on_hand.is_some() || entry.force => {
                Err(Invalid::new("delta", "can't go with expected_on_hand or force"))
            }
            (None, Some(delta)) => adjustment(delta, entry.reason),
            _ => Err(Invalid::new("on_hand", "give either this or delta")),
        };
        Ok(Self { level: LevelKey::new(entry.sku, entry.location), change: change? })
    }
}

#[derive(Serialize, ToSchema)]
struct StockResult {
    /// What the entry's own call would have answered.
    status: u16,
    /// As the whole batch left it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    level: Option<LevelView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    problem: Option<Problem>,
}

/// Recount or adjust up to 1,000 levels
///
/// In order, in one transaction. An entry that is refused doesn't stop the others, and a repeat
/// with the same key gives the same results.
#[utoipa::path(tag = "Integration", params(IdempotencyKey), request_body = StockBatch, responses(
    (status = 200, description = "A result for each entry, in order", body = List<StockResult>),
))]
#[post("/stock")]
async fn edit_levels(_: Key, state: Shared, mut input: Input) -> Reply {
    let entries = entries(&mut input).await?;
    let edit = |entry: &RawValue| Ok(read::<StockEntry>(entry)?.try_into()?);
    let edits: Vec<Result<Edit, Problem>> = entries.iter().map(|entry| edit(entry)).collect();
    let receipt = input.scoped_key("batches", &Id::trusted("stock"))?.map(|id| {
        let asked: Vec<_> = edits.iter().map(|edit| edit.as_ref().ok()).collect();
        Receipt { id, fingerprint: fingerprint(&asked) }
    });

    let request = Request::Edits(edits.iter().flatten().cloned().collect(), receipt);
    let Done { subject: Subject::Edits(done), how } = state.service.stock.submit(request).await??
    else {
        unreachable!("edits are answered with theirs");
    };
    let mut done = done.into_iter();
    let result = |edit: Result<Edit, Problem>| match edit
        .and_then(|_| Ok(done.next().expect("a result an edit")?))
    {
        Ok((level, how)) => {
            let status = if how == How::Created { 201 } else { 200 };
            StockResult { status, level: Some(level.into()), problem: None }
        }
        Err(problem) => StockResult { status: problem.status, level: None, problem: Some(problem) },
    };
    let results = List::page(edits.into_iter().map(result).collect(), None);
    Ok(output::replayed_if(how == How::Replayed, output::ok(&results)))
}

#[derive(ToSchema)]
#[schema(examples(json!({"items": [
    {"id": "poster", "name": "Poster", "price_minor": 900, "currency": "EUR", "skus": ["poster"]}
]})))]
#[expect(dead_code, reason = "it only describes")]
struct ProductBatch {
    #[schema(min_items = 1, max_items = 1000)]
    items: Vec<ProductEntry>,
}

#[derive(Deserialize, ToSchema)]
struct ProductEntry {
    id: Id,
    /// Read apart, so that its errors name their fields.
    #[serde(flatten)]
    #[schema(value_type = Draft)]
    _draft: IgnoredAny,
}

#[derive(Serialize, ToSchema)]
struct ProductResult<'r> {
    /// What the entry's own call would have answered.
    status: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false, value_type = Option<Product>)]
    product: Option<&'r RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false, value_type = Option<Problem>)]
    problem: Option<&'r Problem>,
}

/// Create or replace up to 1,000 products
///
/// An entry that fails doesn't stop the others. Send those that got 503 again.
#[utoipa::path(tag = "Integration", request_body = ProductBatch, responses(
    (status = 200, description = "A result for each entry, in order", body = List<ProductResult>),
))]
#[post("/products")]
async fn put_products(_: Key, state: Shared, mut input: Input) -> Reply {
    let entries = entries(&mut input).await?;
    // Queued here and now, so that two entries for one product keep their order.
    let queue = |entry: &RawValue| {
        let (id, content) = (read::<ProductEntry>(entry)?.id, read::<Draft>(entry)?.try_into()?);
        let write =
            Write { id, edit: catalog::Edit::Put(content), conditions: Conditions::default() };
        Ok::<_, Problem>(state.service.catalog.write(write, entry.get().len()))
    };
    let queued: Vec<_> = entries.iter().map(|entry| queue(entry)).collect();
    let written: Vec<Result<Written, Problem>> =
        join_all(queued.into_iter().map(async |write| Ok(write?.await??))).await;

    let results = written.iter().map(|written| {
        let (status, product) = match written {
            Ok(Written::Created(document)) => (201, Some(raw(document))),
            Ok(Written::Replaced(document)) => (200, Some(raw(document))),
            Ok(Written::Deleted) => (204, None),
            Err(problem) => (problem.status, None),
        };
        ProductResult { status, product, problem: written.as_ref().err() }
    });
    Ok(output::ok(&List::page(results.collect(), None)))
}
