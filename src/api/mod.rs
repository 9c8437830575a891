//! The HTTP front: a file a resource, and the parts that they share.

mod audits;
mod auth;
mod batches;
mod cdc;
mod console;
mod cors;
mod counts;
mod edits;
mod events;
mod health;
mod input;
mod levels;
mod live;
mod movements;
mod observe;
mod openapi;
mod output;
mod page;
mod problem;
mod products;
mod refusals;
mod reservations;
mod sale_rules;
mod shoppers;
mod shortcut;
mod signature;
mod steps;

use actix_web::body::MessageBody;
use actix_web::dev::{ServiceFactory, ServiceRequest, ServiceResponse};
use actix_web::http::header;
use actix_web::{App, HttpRequest, HttpResponse, ResponseError, web};
use metrics_exporter_prometheus::PrometheusHandle;
use tokio_util::sync::CancellationToken;
use utoipa_actix_web::AppExt;
use utoipa_actix_web::service_config::ServiceConfig;

pub use self::auth::Keyring;
pub use self::observe::install_metrics;
pub use self::openapi::document;
use self::problem::{Code, Problem};
pub use self::shoppers::mint_token;
use crate::config::{Origins, ServeConfig};
use crate::service::Service;

pub struct State {
    service: Service,
    keyring: Keyring,
    metrics: PrometheusHandle,
    hold_seconds: i64,
    origins: Origins,
    pub draining: CancellationToken,
}

impl State {
    pub fn new(
        service: Service,
        keyring: Keyring,
        metrics: PrometheusHandle,
        config: &ServeConfig,
    ) -> Self {
        service.stores.tasks.chore(observe::keep_up(metrics.clone()));
        if let Some(shoppers) = &keyring.shoppers {
            service.stores.tasks.chore(shoppers.keep_forgetting());
        }
        Self {
            service,
            keyring,
            metrics,
            hold_seconds: config.hold_seconds.get(),
            origins: config.frontends.cors_origins.clone(),
            draining: CancellationToken::new(),
        }
    }

    fn of(request: &HttpRequest) -> &Self {
        request.app_data::<Shared>().expect("the app has its state")
    }
}

type Shared = web::Data<State>;
type Reply = Result<HttpResponse, Problem>;

/// Swagger UI shows the routes in this order, and its examples work from top to bottom.
fn routes(config: &mut ServiceConfig) {
    config
        .configure(levels::routes)
        .configure(reservations::routes)
        .configure(counts::routes)
        .configure(products::routes)
        .configure(live::routes)
        .configure(batches::routes)
        .configure(events::routes)
        .configure(cdc::routes)
        .configure(audits::routes)
        .configure(health::routes);
}

pub fn app(
    state: Shared,
) -> App<
    impl ServiceFactory<
        ServiceRequest,
        Config = (),
        Response = ServiceResponse<impl MessageBody>,
        Error = actix_web::Error,
        InitError = (),
    >,
> {
    let cors = cors::middleware(&state.origins);
    App::new()
        .app_data(state)
        .into_utoipa_app()
        .configure(routes)
        .into_app()
        .configure(openapi::routes)
        .configure(console::routes)
        .default_service(web::to(no_route))
        .wrap_fn(shortcut::request)
        .wrap(cors)
        .wrap_fn(observe::request)
}

async fn no_route(request: HttpRequest) -> HttpResponse {
    let Some(allowed) = request.match_pattern().and_then(|pattern| openapi::methods(&pattern))
    else {
        return Problem::new(Code::NotFound, "there is no such route; see /docs/").error_response();
    };
    let mut response =
        Problem::new(Code::MethodNotAllowed, format!("this path takes {allowed}")).error_response();
    response.headers_mut().insert(header::ALLOW, allowed.parse().expect("methods are header text"));
    response
}
