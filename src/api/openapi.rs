//! The OpenAPI document, made from the handlers' own descriptions, and Swagger UI.

use std::sync::LazyLock;

use actix_web::{App, web};
use utoipa::openapi::path::{Operation, PathItem};
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityScheme};
use utoipa::openapi::{Content, OpenApi as Document, Ref, RefOr, Response};
use utoipa::{IntoParams, OpenApi};
use utoipa_actix_web::AppExt;
use utoipa_swagger_ui::{Config, SwaggerUi};

use super::problem::Problem;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Stockade",
        description = "Stock, counters and product detail for a shop. Press **Authorize** and enter \
            a key. From top to bottom, every example works on the demo shop."
    ),
    tags(
        (name = "Stock", description = "Levels that never oversell"),
        (name = "Reservations", description = "held → confirmed → fulfilled, or released, expired, cancelled"),
        (name = "Likes and counters", description = "Counted in Redis, flushed to MySQL in batches"),
        (name = "Products", description = "Cached in memory and in Redis, stored in MySQL"),
        (name = "Frontends", description = "For pages in a browser, with a shopper token or with public reads"),
(name = "Integration", description = "Bulk changes in, and events out"),
(name = "Operations"),
    ),
    components(schemas(Problem)),
    security(("key" = [])),
)]
struct Outline;

/// What any call that takes a key may answer, besides what its handler lists.
const SHARED_PROBLEMS: [(&str, &str); 7] = [
    ("400", "The request can't be read"),
    ("401", "No valid key or token"),
    ("403", "This caller may not do that"),
    ("413", "The body is too large"),
    ("422", "A field is not valid, or `idempotency_key_reused`"),
    ("429", "A shopper is calling too often; try again after `Retry-After`"),
    ("503", "Try again after `Retry-After`, with the same idempotency key"),
];

static DOCUMENT: LazyLock<Document> = LazyLock::new(|| {
    let app = App::new().into_utoipa_app().openapi(Outline::openapi());
    let (_, mut document) = app.configure(super::routes).split_for_parts();
    let bearer = SecurityScheme::Http(HttpBuilder::new().scheme(HttpAuthScheme::Bearer).build());
    document.components.get_or_insert_default().add_security_scheme("key", bearer);
    for item in document.paths.paths.values_mut() {
        let PathItem { get, put, post, patch, delete, .. } = item;
        let operations = [get, put, post, patch, delete].into_iter().flatten();
        operations.filter(|operation| operation.security.is_none()).for_each(add_problems);
    }
    document
});

pub fn document() -> &'static Document {
    &DOCUMENT
}

fn add_problems(operation: &mut Operation) {
    let responses = &mut operation.responses.responses;
    for (status, description) in SHARED_PROBLEMS {
        responses.entry(status.into()).or_insert_with(|| Response::new(description).into());
    }
    for (_, response) in responses.range_mut("400".to_owned()..) {
        if let RefOr::T(response) = response {
            let problem = Content::new(Some(Ref::from_schema_name("Problem")));
            response.content.insert("application/problem+json".into(), problem.into());
        }
    }
}

/// The methods that a route takes, as an `Allow` header lists them.
pub fn methods(route: &str) -> Option<String> {
    let PathItem { get, put, post, patch, delete, .. } = DOCUMENT.paths.paths.get(route)?;
    let methods =
        [("GET", get), ("PUT", put), ("POST", post), ("PATCH", patch), ("DELETE", delete)];
    let taken: Vec<_> = methods
        .into_iter()
        .filter_map(|(name, operation)| operation.as_ref().map(|_| name))
        .collect();
    Some(taken.join(", "))
}

pub fn routes(config: &mut web::ServiceConfig) {
    // Without a validator, the page asks nothing of any other host.
    let page = Config::default()
        .persist_authorization(true)
        .try_it_out_enabled(true)
        .validator_url("none")
        .use_base_layout();
    config
        .service(SwaggerUi::new("/docs/{_:.*}").url("/openapi.json", DOCUMENT.clone()).config(page))
        .service(web::redirect("/docs", "/docs/"))
        .service(web::redirect("/", "/docs/"));
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "it only describes")]
pub struct Sku {
    #[param(example = "tshirt-red-m")]
    sku: String,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes")]
pub struct Location {
    /// `default` unless given.
    location: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes")]
pub struct Paging {
    /// The last page's `next_cursor`.
    cursor: Option<String>,
    /// 100 unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "it only describes")]
pub struct IdempotencyKey {
    /// Makes a retry safe: a repeat changes nothing, and is marked `Idempotent-Replayed: true`.
    #[param(rename = "Idempotency-Key", nullable = false)]
    key: Option<String>,
}
