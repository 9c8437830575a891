//! `/v1/products`

use actix_web::body::BoxBody;
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderName, HeaderValue};
use actix_web::{HttpRequest, HttpResponse, ResponseError, delete, get, patch, put};
use futures_util::future::try_join_all;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};
use utoipa_actix_web::scope;
use utoipa_actix_web::service_config::ServiceConfig;

use super::auth::{Key, Viewer};
use super::input::{self, Input, NoFields, Query};
use super::openapi::Paging;
use super::output::{self, List};
use super::problem::Problem;
use super::{Reply, Shared, State};
use crate::catalog::{
    Conditions, Document, Draft, Edit, Layer, Product, Refusal, Served, Write, Written,
};
use crate::limits::BODY_BYTES;
use crate::value::Id;

pub const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

pub fn routes(config: &mut ServiceConfig) {
    config.service(
        scope("/v1/products")
            .service(get_product)
            .service(super::page::get_page)
            .service(put_product)
            .service(patch_product)
            .service(delete_product)
            .service(list_products),
    );
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "it only describes")]
struct ConditionHeaders {
    /// Go ahead only if the product has this `ETag`.
    #[param(rename = "If-Match", nullable = false)]
    if_match: Option<String>,
    /// Go ahead only if it hasn't. With `*`, only if there is no such product.
    #[param(rename = "If-None-Match", nullable = false)]
    if_none_match: Option<String>,
}

fn conditions(request: &HttpRequest) -> Conditions {
    let list = |name| {
        let values =
            request.headers().get_all(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        values.reduce(|list, more| format!("{list},{more}").into()).map(Into::into)
    };
    Conditions { if_match: list(header::IF_MATCH), if_none_match: list(header::IF_NONE_MATCH) }
}

fn tagged(status: StatusCode, Document { json, etag }: Document) -> HttpResponse {
    let body = if status == StatusCode::NOT_MODIFIED {
        BoxBody::new(actix_web::body::None::new())
    } else {
        BoxBody::new(json)
    };
    let mut response = HttpResponse::with_body(status, body);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers
        .insert(header::ETAG, HeaderValue::from_maybe_shared(etag).expect("a tag is header text"));
    response
}

/// The answer to a read, with its RFC 9211 `Cache-Status`.
fn served(request: &HttpRequest, Served { document, layer }: Served) -> HttpResponse {
    let conditions = conditions(request);
    let mut response = match document {
        None => Problem::from(Refusal::UnknownProduct).error_response(),
        Some(document) if !conditions.if_match_holds(Some(&document)) => {
            Problem::from(Refusal::PreconditionFailed).error_response()
        }
        Some(document) if !conditions.if_none_match_holds(Some(&document)) => {
            tagged(StatusCode::NOT_MODIFIED, document)
        }
        Some(document) => tagged(StatusCode::OK, document),
    };
    let status = match layer {
        Layer::Memory => "stockade; hit; detail=memory",
        Layer::Redis => "stockade; hit; detail=redis",
        Layer::Collapsed => "stockade; fwd=miss; collapsed",
        Layer::Mysql => "stockade; fwd=miss",
        Layer::Bypass => "stockade; fwd=bypass",
    };
    response.headers_mut().insert(CACHE_STATUS, HeaderValue::from_static(status));
    response
}

/// Read a product
///
/// `Cache-Status` says which layer answered.
#[utoipa::path(tag = "Products", params(("id" = String, Path, example = "tshirt-red"), ConditionHeaders), responses(
    (status = 200, description = "The product", body = Product, headers(("ETag" = String), ("Cache-Status" = String))),
    (status = 304, description = "It still has the tag in `If-None-Match`"),
    (status = 404, description = "`unknown_product`"),
    (status = 412, description = "`precondition_failed`"),
))]
#[get("/{id}")]
async fn get_product(_: Viewer, input: Input) -> Reply {
    input.query(&[])?;
    read(&input.request, &input.path("id")?).await
}

/// Most reads come here by the [shortcut](super::shortcut).
pub async fn read(request: &HttpRequest, id: &Id) -> Reply {
    Ok(served(request, State::of(request).service.catalog.read(id).await?))
}

/// Read up to 100 products by id, or page through them all
#[utoipa::path(
    tag = "Products",
    params(("id" = Option<Vec<String>>, Query, example = json!(["tshirt-red", "mug"])), Paging, ConditionHeaders),
    responses(
        (status = 200, description = "In the order asked, or by id", body = List<Product>),
        (status = 304, description = "The list still has the tag in `If-None-Match`"),
        (status = 412, description = "`precondition_failed`"),
    ),
)]
#[get("")]
async fn list_products(_: Viewer, state: Shared, input: Input) -> Reply {
    let query = input.query(&["id", "cursor", "limit"])?;
    let (list, layer) = if query.has("id") {
        by_id(&state, &input.query(&["id"])?).await?
    } else {
        page(&state, &query).await?
    };
    Ok(served(&input.request, Served { document: Some(Document::new(&list)), layer }))
}

pub fn raw(document: &Document) -> &RawValue {
    serde_json::from_slice(&document.json).unwrap_or(RawValue::NULL)
}

async fn by_id(state: &Shared, query: &Query<'_>) -> Result<(Vec<u8>, Layer), Problem> {
    let ids = query.ids("id")?;
    let found = try_join_all(ids.iter().map(|id| state.service.catalog.read(id))).await?;
    let list = List::asked(ids, found.iter().map(|served| served.document.as_ref().map(raw)));
    Ok((
        output::to_json(&list),
        found.iter().map(|served| served.layer).fold(Layer::Memory, Layer::max),
    ))
}

async fn page(state: &Shared, query: &Query<'_>) -> Result<(Vec<u8>, Layer), Problem> {
    let after = Id::trusted(&query.cursor()?.unwrap_or_default());
    let (products, more) = state.service.catalog.page(after, query.limit()?).await?;
    let next_cursor = products.last().filter(|_| more).map(|(id, _)| output::cursor(id.as_str()));
    let list =
        List::page(products.iter().map(|(_, document)| raw(document)).collect(), next_cursor);
    Ok((output::to_json(&list), Layer::Bypass))
}

async fn write(
    state: Shared,
    mut input: Input,
    edit: impl FnOnce(&[u8]) -> Result<Edit, Problem>,
) -> Reply {
    input.query(&[])?;
    let (id, body) = (input.path("id")?, input.bytes(BODY_BYTES).await?);
    let write = Write { id, edit: edit(&body)?, conditions: conditions(&input.request) };
    Ok(match state.service.catalog.write(write, body.len()).await?? {
        Written::Created(document) => tagged(StatusCode::CREATED, document),
        Written::Replaced(document) => tagged(StatusCode::OK, document),
        Written::Deleted => HttpResponse::NoContent().finish(),
    })
}

/// Create or replace a product
#[utoipa::path(tag = "Products", params(("id" = String, Path, example = "teapot"), ConditionHeaders), request_body = Draft, responses(
    (status = 200, description = "Replaced", body = Product),
    (status = 201, description = "Created", body = Product),
    (status = 412, description = "`precondition_failed`"),
))]
#[put("/{id}")]
async fn put_product(_: Key, state: Shared, input: Input) -> Reply {
    write(state, input, |body| Ok(Edit::Put(input::parse::<Draft>(body)?.try_into()?))).await
}

/// An RFC 7396 merge patch of a product's fields. `null` removes one.
#[derive(serde::Deserialize, ToSchema)]
#[schema(examples(json!({"price_minor": 1900})))]
struct Patch {
    #[serde(flatten)]
    #[schema(value_type = std::collections::HashMap<String, Value>)]
    fields: Map<String, Value>,
}

/// Change some of a product's fields
#[utoipa::path(tag = "Products", params(("id" = String, Path, example = "tshirt-red"), ConditionHeaders), request_body = Patch, responses(
    (status = 200, description = "The product", body = Product),
    (status = 404, description = "`unknown_product`"),
    (status = 412, description = "`precondition_failed`"),
))]
#[patch("/{id}")]
async fn patch_product(_: Key, state: Shared, input: Input) -> Reply {
    write(state, input, |body| Ok(Edit::Patch(input::parse::<Patch>(body)?.fields.into()))).await
}

/// Delete a product
#[utoipa::path(tag = "Products", params(("id" = String, Path, example = "teapot"), ConditionHeaders), responses(
    (status = 204, description = "Deleted"),
    (status = 404, description = "`unknown_product`"),
    (status = 412, description = "`precondition_failed`"),
))]
#[delete("/{id}")]
async fn delete_product(_: Key, state: Shared, input: Input) -> Reply {
    write(state, input, |body| input::parse(body).map(|NoFields {}| Edit::Delete)).await
}
