//! Which pages a browser lets call us.

use actix_cors::Cors;
use actix_web::http::header;
use actix_web::middleware::Condition;

use super::observe::REQUEST_ID;
use super::output::REPLAYED;
use super::products::CACHE_STATUS;
use crate::config::Origins;

const PREFLIGHT_SECONDS: usize = 7_200;

pub fn middleware(Origins(origins): &Origins) -> Condition<Cors> {
    let listed = origins.clone();
    let cors = Cors::default()
        .allowed_origin_fn(move |origin, _| {
            origin.to_str().is_ok_and(|origin| listed.iter().any(|listed| allows(listed, origin)))
        })
        .allowed_methods(["GET", "PUT", "POST", "PATCH", "DELETE"])
        .allow_any_header()
        .expose_headers([
            header::ETAG,
            header::RETRY_AFTER,
            header::WWW_AUTHENTICATE,
            CACHE_STATUS,
            REPLAYED,
            REQUEST_ID,
        ])
        .max_age(PREFLIGHT_SECONDS);
    Condition::new(!origins.is_empty(), cors)
}

fn allows(listed: &str, origin: &str) -> bool {
    let is_port = |rest: &str| {
        rest.is_empty() || rest.strip_prefix(':').is_some_and(|port| port.parse::<u16>().is_ok())
    };
    match listed.strip_suffix(":*") {
        Some(host) => origin.strip_prefix(host).is_some_and(is_port),
        None => listed == "*" || listed == origin,
    }
}
