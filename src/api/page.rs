//! `GET /v1/products/{id}/page`

use actix_web::get;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::auth::Viewer;
use super::counts::{Likes, likes};
use super::input::Input;
use super::openapi::Location;
use super::problem::Problem;
use super::products::raw;
use super::{Reply, Shared, output};
use crate::catalog::{Product, Refusal};
use crate::limits::PRODUCT_SKUS;
use crate::stock::{Level, LevelKey};
use crate::value::{Id, Time};

#[derive(Serialize, ToSchema)]
struct Page<'p> {
    #[schema(value_type = Product)]
    product: &'p RawValue,
    /// For each of its SKUs. One without a level has none available.
    availability: Vec<Availability>,
    /// Of the item that has the product's id.
    likes: Likes,
    /// For a countdown that doesn't rest on the browser's clock.
    server_time: Time,
}

#[derive(Serialize, ToSchema)]
struct Availability {
    sku: Id,
    location: Id,
    available: i64,
    /// Whether more can be ordered than are available.
    can_backorder: bool,
    #[schema(required)]
    limit_per_user: Option<i64>,
    #[schema(required)]
    starts_at: Option<Time>,
    #[schema(required)]
    ends_at: Option<Time>,
}

fn availability((LevelKey { sku, location }, level): (LevelKey, Option<Level>)) -> Availability {
    let (available, sellable, rules) = level
        .map(|level| (level.figures.available(), level.sellable(), level.rules))
        .unwrap_or_default();
    Availability {
        sku,
        location,
        available,
        can_backorder: sellable > available,
        limit_per_user: rules.limit_per_user,
        starts_at: rules.starts_at(),
        ends_at: rules.ends_at(),
    }
}

/// SQL may have put anything in the array.
fn skus(product: &RawValue) -> Vec<Id> {
    #[derive(Default, Deserialize)]
    struct Listed {
        skus: Vec<serde_json::Value>,
    }
    let Listed { skus } = serde_json::from_str(product.get()).unwrap_or_default();
    skus.iter().filter_map(|sku| Id::deserialize(sku).ok()).take(PRODUCT_SKUS).collect()
}

/// Read all that a product's page shows
#[utoipa::path(
    tag = "Frontends",
    params(
        ("id" = String, Path, example = "tshirt-red"),
        ("user" = Option<String>, Query, description = "Whose like to show; a shopper's own unless given", example = "ada"),
        Location,
    ),
    responses(
        (status = 200, description = "The product, its availability and its likes", body = Page),
        (status = 404, description = "`unknown_product`"),
    ),
)]
#[get("/{id}/page")]
pub async fn get_page(viewer: Viewer, state: Shared, input: Input) -> Reply {
    let (id, query) = (input.path("id")?, input.query(&["user", "location"])?);
    let location = query.one::<Id>("location")?;
    let document =
        state.service.catalog.read(&id).await?.document.ok_or(Refusal::UnknownProduct)?;
    let product = raw(&document);
    let keys: Vec<_> =
        skus(product).into_iter().map(|sku| LevelKey::new(sku, location.clone())).collect();

    let levels = async { Ok::<_, Problem>(state.service.stock.levels.many(keys.clone()).await?) };
    let (levels, mut likes) = tokio::try_join!(levels, likes(&viewer, &state, &query, vec![id]))?;
    let availability = keys.into_iter().zip(levels).map(availability).collect();
    Ok(output::ok(&Page {
        product,
        availability,
        likes: likes.remove(0),
        server_time: Time::here(),
    }))
}
