//! `/v1/stock`, and the reading of levels.

use actix_web::get;
use actix_web::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_actix_web::scope;
use utoipa_actix_web::service_config::ServiceConfig;

use super::auth::Viewer;
use super::input::Input;
use super::openapi::{Location, Paging, Sku};
use super::output::{self, List};
use super::problem::{Code, Problem};
use super::reservations::{self, ReservationView};
use super::{Reply, Shared, edits, movements, sale_rules};
use crate::stock::{Done, How, Level, LevelKey, Refusal, Request, Subject};
use crate::value::Id;

pub fn routes(config: &mut ServiceConfig) {
    config.service(
        scope("/v1/stock")
            .service(reservations::deduct)
            .service(get_level)
            .service(edits::set_level)
            .service(get_levels)
            .service(get_locations)
            .service(edits::adjust)
            .service(movements::get_movements)
            .configure(sale_rules::routes),
    );
}

/// Without a key, only `sku`, `location` and `available` are shown.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Level)]
pub struct LevelView {
    sku: Id,
    location: Id,
    /// What a warehouse would count.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    on_hand: Option<i64>,
    /// In carts that aren't paid yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    held: Option<i64>,
    /// Paid, and not shipped yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    confirmed: Option<i64>,
    /// `on_hand - held - confirmed`, never below 0.
    available: i64,
}

impl LevelView {
    fn new(viewer: &Viewer, Level { key, figures, .. }: Level) -> Self {
        let shown = |figure| viewer.has_key().then_some(figure);
        Self {
            sku: key.sku,
            location: key.location,
            on_hand: shown(figures.on_hand),
            held: shown(figures.held),
            confirmed: shown(figures.confirmed),
            available: figures.available(),
        }
    }
}

/// For the answer to a write, which only a key can make.
impl From<Level> for LevelView {
    fn from(level: Level) -> Self {
        Self::new(&Viewer::Key, level)
    }
}

/// The level that the path and the query name.
pub fn level_key(input: &Input, known: &[&str]) -> Result<LevelKey, Problem> {
    Ok(LevelKey::new(input.path("sku")?, input.query(known)?.one("location")?))
}

pub fn unknown_sku(sku: &Id) -> Problem {
    Problem::new(Code::UnknownSku, format!("there is no level for `{sku}`"))
}

/// Sends a request to the ledger, and its answer to the caller.
pub async fn submit(state: &Shared, request: Request) -> Reply {
    let reserves = matches!(request, Request::Reserve(_));
    let Done { subject, how } = state.service.stock.submit(request).await??;
    let status = if reserves || how == How::Created { StatusCode::CREATED } else { StatusCode::OK };
    let response = match subject {
        Subject::Level(level) => output::json(status, &LevelView::from(level)),
        Subject::Reservation(reservation) => {
            output::json(status, &ReservationView::from(&reservation))
        }
        Subject::Edits(_) => unreachable!("a batch call reads its own answer"),
    };
    Ok(output::replayed_if(how == How::Replayed, response))
}

/// Read a level
#[utoipa::path(tag = "Stock", params(Sku, Location), responses(
    (status = 200, description = "The level", body = LevelView),
    (status = 404, description = "`unknown_sku`"),
))]
#[get("/{sku}")]
async fn get_level(viewer: Viewer, state: Shared, input: Input) -> Reply {
    let key = level_key(&input, &["location"])?;
    let level = state.service.stock.levels.one(key.clone()).await?;
    Ok(output::ok(&LevelView::new(&viewer, level.ok_or_else(|| Refusal::UnknownSku(vec![key]))?)))
}

/// Read up to 100 levels
#[utoipa::path(tag = "Stock", params(("sku" = Vec<String>, Query, example = json!(["tshirt-red-m", "mug-blue"])), Location), responses(
    (status = 200, description = "The levels, in the order asked", body = List<LevelView>),
))]
#[get("")]
async fn get_levels(viewer: Viewer, state: Shared, input: Input) -> Reply {
    let query = input.query(&["sku", "location"])?;
    let (skus, location) = (query.ids("sku")?, query.one::<Id>("location")?);
    let keys = skus.iter().map(|sku| LevelKey::new(sku.clone(), location.clone())).collect();
    let levels = state.service.stock.levels.many(keys).await?.into_iter();
    Ok(output::ok(&List::asked(skus, levels.map(|level| Some(LevelView::new(&viewer, level?))))))
}

/// Read a SKU's levels at all its locations
#[utoipa::path(tag = "Stock", params(Sku, Paging), responses(
    (status = 200, description = "By location", body = List<LevelView>),
    (status = 404, description = "`unknown_sku`"),
))]
#[get("/{sku}/locations")]
async fn get_locations(viewer: Viewer, state: Shared, input: Input) -> Reply {
    let (sku, query) = (input.path("sku")?, input.query(&["cursor", "limit"])?);
    let (after, limit) = (query.cursor()?.map(|location| Id::trusted(&location)), query.limit()?);
    let mut levels = state.service.stock.locations(&sku, after.as_ref(), limit + 1).await?;
    if levels.is_empty() && after.is_none() {
        return Err(unknown_sku(&sku));
    }
    let more = levels.len() > limit as usize;
    levels.truncate(limit as usize);
    let next =
        levels.last().filter(|_| more).map(|last| output::cursor(last.key.location.as_str()));
    Ok(output::ok(&List::page(
        levels.into_iter().map(|level| LevelView::new(&viewer, level)).collect(),
        next,
    )))
}
