//! Liveness, readiness and metrics.

use actix_web::http::StatusCode;
use actix_web::{HttpResponse, get};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;

use super::auth::ReadKey;
use super::{Shared, output};

pub fn routes(config: &mut ServiceConfig) {
    config.service(healthz).service(readyz).service(metrics);
}

#[derive(Serialize, ToSchema)]
struct Readiness {
    status: Condition,
    /// The parts that aren't working, such as `redis` or `mysql`.
    degraded: Vec<&'static str>,
    /// Changes made in SQL longer ago than this have reached the cache. Absent with the binlog off.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    binlog_lag_seconds: Option<f64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Condition {
    Ok,
    Degraded,
    Draining,
}

/// Is the process alive?
#[utoipa::path(tag = "Operations", security(), responses((status = 200, description = "It is", body = Object)))]
#[get("/healthz")]
async fn healthz() -> HttpResponse {
    output::ok(&serde_json::json!({"status": "ok"}))
}

/// Should it get traffic?
///
/// A store that is down is down for every instance, so that is named but still 200.
#[utoipa::path(tag = "Operations", security(), responses(
    (status = 200, description = "Yes", body = Readiness),
    (status = 503, description = "It is shutting down", body = Readiness),
))]
#[get("/readyz")]
async fn readyz(state: Shared) -> HttpResponse {
    let parts = state.service.parts().into_iter();
    let degraded: Vec<_> = parts.filter(|part| !part.is_up()).map(|part| part.part()).collect();
    let (http, status) = match (state.draining.is_cancelled(), degraded.is_empty()) {
        (true, _) => (StatusCode::SERVICE_UNAVAILABLE, Condition::Draining),
        (false, true) => (StatusCode::OK, Condition::Ok),
        (false, false) => (StatusCode::OK, Condition::Degraded),
    };
    let lag = state.service.binlog.as_ref().map(|_| state.service.catalog.binlog_lag());
    output::json(
        http,
        &Readiness { status, degraded, binlog_lag_seconds: lag.map(|lag| lag.as_secs_f64()) },
    )
}

/// Prometheus metrics
#[utoipa::path(tag = "Operations", responses(
    (status = 200, description = "The text format", body = String, content_type = "text/plain"),
))]
#[get("/metrics")]
async fn metrics(_: ReadKey, state: Shared) -> HttpResponse {
    HttpResponse::Ok().content_type("text/plain; version=0.0.4").body(state.metrics.render())
}
