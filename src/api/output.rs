//! Successful responses.

use actix_web::HttpResponse;
use actix_web::body::BoxBody;
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderName, HeaderValue};
use serde::Serialize;
use utoipa::ToSchema;

use crate::value::Id;

pub const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

/// A page of a list, or the things that a call asked for by name.
#[derive(Serialize, ToSchema)]
pub struct List<T> {
    items: Vec<T>,
    /// Send it as `cursor` for the next page. Null on the last.
    #[schema(required)]
    next_cursor: Option<String>,
    /// The names that were asked for and don't exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    missing: Option<Vec<Id>>,
}

impl<T> List<T> {
    pub fn page(items: Vec<T>, next_cursor: Option<String>) -> Self {
        Self { items, next_cursor, missing: None }
    }

    pub fn all_found(items: Vec<T>) -> Self {
        Self { items, next_cursor: None, missing: Some(Vec::new()) }
    }

    /// `found` is in the order of `asked`.
    pub fn asked(asked: Vec<Id>, found: impl IntoIterator<Item = Option<T>>) -> Self {
        let (mut items, mut missing) = (Vec::new(), Vec::new());
        for (id, item) in asked.into_iter().zip(found) {
            match item {
                Some(item) => items.push(item),
                None => missing.push(id),
            }
        }
        Self { items, next_cursor: None, missing: Some(missing) }
    }
}

pub fn ok(body: &impl Serialize) -> HttpResponse {
    json(StatusCode::OK, body)
}

pub fn json(status: StatusCode, body: &impl Serialize) -> HttpResponse {
    json_as("application/json", status, body)
}

pub fn json_as(
    content_type: &'static str,
    status: StatusCode,
    body: &impl Serialize,
) -> HttpResponse {
    let mut response = HttpResponse::with_body(status, BoxBody::new(to_json(body)));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn to_json(body: &impl Serialize) -> Vec<u8> {
    let mut text = Vec::with_capacity(256);
    serde_json::to_writer(&mut text, body).expect("responses have string keys");
    text
}

pub fn replayed_if(replayed: bool, mut response: HttpResponse) -> HttpResponse {
    if replayed {
        response.headers_mut().insert(REPLAYED, HeaderValue::from_static("true"));
    }
    response
}

/// A place in a list, in hex, so that it needs no escaping in a URL.
pub fn cursor(place: &str) -> String {
    const_hex::encode(place)
}
