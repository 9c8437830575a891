//! What every request leaves behind: an id, a sample in the metrics, and perhaps a log line.

use std::borrow::Cow;
use std::cell::RefCell;
use std::time::{Duration, Instant};

use actix_web::dev::{Service, ServiceRequest, ServiceResponse};
use actix_web::http::header::{HeaderName, HeaderValue};
use actix_web::http::{Method, StatusCode};
use foldhash::HashMap;
use futures_util::TryFutureExt;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use tracing::Level;

use super::problem::Problem;
use super::shortcut;
use crate::limits::ID_BYTES;

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// A worker logs this many requests a second for each class of status, and all of them at the
/// debug level. A person at a terminal sees everything; a load test doesn't fill the disk.
const LINES_PER_SECOND: u32 = 10;

const METHODS: [Method; 6] =
    [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE, Method::OPTIONS];

const SECONDS: &[f64] =
    &[0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
const SIZES: &[f64] = &[1.0, 4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0, 16384.0];

pub fn install_metrics() -> anyhow::Result<PrometheusHandle> {
    let builder = PrometheusBuilder::new().set_buckets(SECONDS)?;
    Ok(builder
        .set_buckets_for_metric(Matcher::Suffix("_size".into()), SIZES)?
        .install_recorder()?)
}

/// Folds samples into their buckets, which would otherwise pile up until the next scrape.
pub async fn keep_up(metrics: PrometheusHandle) {
    loop {
        tokio::time::sleep(Duration::from_millis(250)).await;
        metrics.run_upkeep();
    }
}

/// Each worker's own, so that a request takes no lock and builds no labels.
#[derive(Default)]
struct Worker {
    durations: HashMap<(Method, Option<Cow<'static, str>>, StatusCode), metrics::Histogram>,
    /// For each class of status: when its second began, and the lines logged since.
    logged: [Option<(Instant, u32)>; 6],
}

thread_local! {
    static WORKER: RefCell<Worker> = RefCell::default();
}

pub fn request<B, S: Service<ServiceRequest, Response = ServiceResponse<B>>>(
    request: ServiceRequest,
    service: &S,
) -> impl Future<Output = Result<ServiceResponse<B>, S::Error>> + use<B, S> {
    let started = Instant::now();
    let given = request
        .headers()
        .get(REQUEST_ID)
        .filter(|id| (1..=ID_BYTES).contains(&id.len()) && id.to_str().is_ok());
    let id = given.cloned().unwrap_or_else(|| HeaderValue::from(rand::random::<u64>()));
    service.call(request).map_ok(move |mut response| {
        WORKER.with_borrow_mut(|worker| worker.record(&response, &id, started));
        response.headers_mut().insert(REQUEST_ID, id);
        response
    })
}

impl Worker {
    fn record<B>(&mut self, response: &ServiceResponse<B>, id: &HeaderValue, started: Instant) {
        let (request, status, took) = (response.request(), response.status(), started.elapsed());
        let route = match shortcut::product(request) {
            Some(_) => Some(Cow::from(shortcut::ROUTE)),
            None => request.match_pattern().map(Cow::from),
        };
        // Callers choose paths and methods, so only those of a route may become labels.
        let route = route.filter(|_| {
            status != StatusCode::METHOD_NOT_ALLOWED && METHODS.contains(request.method())
        });
        let method = if route.is_some() { request.method().clone() } else { Method::OPTIONS };
        let durations = self.durations.entry((method, route, status)).or_insert_with_key(|(method, route, _)| {
            let (method, route) = match route {
                Some(route) => (method.to_string(), route.clone()),
                None => ("other".into(), "other".into()),
            };
            let status = status.as_str().to_owned();
            metrics::histogram!("stockade_http_request_duration_seconds", "method" => method, "route" => route, "status" => status)
        });
        durations.record(took);

        if self.may_log(status, started) || tracing::enabled!(Level::DEBUG) {
            let problem = response.response().error().and_then(|error| error.as_error::<Problem>());
            tracing::info!(
                request_id = id.to_str().unwrap_or_default(),
                method = request.method().as_str(),
                path = request.uri().path(),
                status = status.as_u16(),
                code = problem.map(|problem| <&str>::from(problem.code)),
                micros = took.as_micros() as u64,
                "request"
            );
        }
    }

    fn may_log(&mut self, status: StatusCode, now: Instant) -> bool {
        let logged = &mut self.logged[usize::from(status.as_u16() / 100).min(5)];
        logged
            .take_if(|(since, _)| now.saturating_duration_since(*since) >= Duration::from_secs(1));
        let (_, lines) = logged.get_or_insert((now, 0));
        *lines += 1;
        *lines <= LINES_PER_SECOND
    }
}
