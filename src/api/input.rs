//! Reading a request: its path, query, key and body. Each refusal names the field at fault.

use std::borrow::Cow;
use std::future::{Ready, ready};
use std::str::FromStr;

use actix_web::dev::Payload;
use actix_web::http::header::{CONTENT_LENGTH, HeaderName};
use actix_web::{FromRequest, HttpRequest};
use bytes::BytesMut;
use futures_util::StreamExt;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::problem::{Code, Problem};
use crate::limits::{BODY_BYTES, BODY_WAIT, DEFAULT_PAGE_ITEMS, PAGE_ITEMS, READ_AT_ONCE};
use crate::value::{Id, Invalid, Whole, from_json};

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

pub struct Input {
    pub request: HttpRequest,
    payload: Payload,
}

impl FromRequest for Input {
    type Error = Problem;
    type Future = Ready<Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        // Routing and query parsing replace bad bytes, which would make two identifiers one.
        let is_text =
            |part: &str| !part.contains('%') || percent_decode_str(part).decode_utf8().is_ok();
        ready(if is_text(request.uri().path()) && is_text(request.query_string()) {
            Ok(Self { request: request.clone(), payload: payload.take() })
        } else {
            Err(Problem::new(Code::UnreadableRequest, "the URL must be percent-encoded UTF-8"))
        })
    }
}

fn id(field: &str, text: &str) -> Result<Id, Problem> {
    Id::parse(text).map_err(|why| Problem::invalid(field, why))
}

/// Nobody can choose a key that gives what some other key gives in another scope.
pub fn scoped(call: &str, resource: &Id, key: &Id) -> Uuid {
    let hash = Sha256::digest([call, resource.as_str(), key.as_str()].join("\n"));
    Uuid::from_slice(&hash[..16]).expect("16 bytes")
}

impl Input {
    pub fn path(&self, name: &str) -> Result<Id, Problem> {
        id(name, &percent_decode_str(self.request.match_info().query(name)).decode_utf8_lossy())
    }

    /// The query, if it has only `known` parameters: a mistyped `location` must not mean the default.
    pub fn query(&self, known: &[&str]) -> Result<Query<'_>, Problem> {
        let pairs: Vec<_> =
            form_urlencoded::parse(self.request.query_string().as_bytes()).collect();
        match pairs.iter().find(|(name, _)| !known.contains(&name.as_ref())) {
            Some((name, _)) => Err(Problem::invalid(name, "this call has no such query parameter")),
            None => Ok(Query(pairs)),
        }
    }

    /// The `Idempotency-Key`, bare or quoted.
    pub fn key(&self) -> Result<Option<Id>, Problem> {
        const FIELD: &str = "Idempotency-Key";
        let mut headers = self.request.headers().get_all(IDEMPOTENCY_KEY);
        let Some(header) = headers.next() else { return Ok(None) };
        if headers.next().is_some() {
            return Err(Problem::invalid(FIELD, "must be given once"));
        }
        let text = str::from_utf8(header.as_bytes())
            .map_err(|_| Problem::invalid(FIELD, "must be UTF-8"))?;
        let unquoted = text.starts_with('"').then(|| serde_json::from_str::<String>(text).ok());
        id(FIELD, unquoted.flatten().as_deref().unwrap_or(text)).map(Some)
    }

    /// The `Idempotency-Key`, hashed with the call and the resource that it is good for.
    pub fn scoped_key(&self, call: &str, resource: &Id) -> Result<Option<Uuid>, Problem> {
        Ok(self.key()?.map(|key| scoped(call, resource, &key)))
    }

    /// The body as JSON, whatever its Content-Type says.
    pub async fn json<T: DeserializeOwned>(&mut self) -> Result<T, Problem> {
        parse(&self.bytes(BODY_BYTES).await?)
    }

    pub async fn bytes(&mut self, limit: usize) -> Result<BytesMut, Problem> {
        let declared = self
            .request
            .headers()
            .get(CONTENT_LENGTH)
            .and_then(|n| n.to_str().ok()?.parse::<usize>().ok());
        if declared.is_some_and(|length| length > limit) {
            return Err(too_large(limit));
        }
        if matches!(self.payload, Payload::None) {
            return Ok(BytesMut::new());
        }
        let read = async {
            let mut body = BytesMut::new();
            while let Some(chunk) = self.payload.next().await {
                let chunk = chunk
                    .map_err(|error| Problem::new(Code::UnreadableRequest, error.to_string()))?;
                if body.len() + chunk.len() > limit {
                    return Err(too_large(limit));
                }
                body.extend_from_slice(&chunk);
            }
            Ok(body)
        };
        let late =
            |_| Err(Problem::new(Code::UnreadableRequest, "the body did not arrive in time"));
        tokio::time::timeout(BODY_WAIT, read).await.unwrap_or_else(late)
    }
}

pub fn too_large(limit: usize) -> Problem {
    Problem::new(Code::BodyTooLarge, format!("the limit is {limit} bytes"))
}

/// A body that is a JSON object. No body at all reads as `{}`.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    let text = text(body);
    // serde would also take an array, as the fields in order.
    let parsed = match text.first() {
        None => from_json(b"{}"),
        Some(b'{') => from_json(text),
        Some(_) => Err(Invalid::new("body", "must be a JSON object")),
    };
    parsed.map_err(|invalid| {
        parse_any(body).err().filter(|_| !text.is_empty()).unwrap_or_else(|| invalid.into())
    })
}

pub fn parse_any(body: &[u8]) -> Result<serde_json::Value, Problem> {
    serde_json::from_slice(text(body)).map_err(|error| {
        Problem::new(Code::UnreadableRequest, format!("the body is not JSON: {error}"))
    })
}

/// Windows editors and PowerShell begin a file with a byte order mark.
fn text(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii()
}

/// The body of a call that takes none.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoFields {}

pub struct Query<'r>(Vec<(Cow<'r, str>, Cow<'r, str>)>);

impl Query<'_> {
    fn all<'q>(&'q self, name: &'q str) -> impl Iterator<Item = &'q str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_ref())
    }

    pub fn one<T: FromStr<Err: std::fmt::Display>>(
        &self,
        name: &str,
    ) -> Result<Option<T>, Problem> {
        let mut values = self.all(name);
        match (values.next(), values.next()) {
            (None, _) => Ok(None),
            (Some(value), None) => {
                value.parse().map(Some).map_err(|why| Problem::invalid(name, why))
            }
            (Some(_), Some(_)) => Err(Problem::invalid(name, "must be given once")),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.all(name).next().is_some()
    }

    /// How many items a page should have.
    pub fn limit(&self) -> Result<i64, Problem> {
        Ok(self.one::<Whole<1, PAGE_ITEMS>>("limit")?.map_or(DEFAULT_PAGE_ITEMS, Whole::get))
    }

    /// What `output::cursor` was given.
    pub fn cursor(&self) -> Result<Option<String>, Problem> {
        let place = |hex| String::from_utf8(const_hex::decode(hex).ok()?).ok();
        let given = self.one::<String>("cursor")?.filter(|hex| !hex.is_empty());
        given.map(|hex| place(hex).ok_or_else(Self::bad_cursor)).transpose()
    }

    pub fn bad_cursor() -> Problem {
        Problem::invalid("cursor", "must be a page's next_cursor")
    }

    /// A repeated parameter's values, if it is given.
    pub fn any_ids(&self, name: &str) -> Result<Vec<Id>, Problem> {
        if self.has(name) { self.ids(name) } else { Ok(Vec::new()) }
    }

    /// A repeated parameter's values.
    pub fn ids(&self, name: &str) -> Result<Vec<Id>, Problem> {
        if !(1..=READ_AT_ONCE).contains(&self.all(name).count()) {
            return Err(Problem::invalid(
                name,
                format_args!("must be given 1 to {READ_AT_ONCE} times"),
            ));
        }
        self.all(name).map(|value| id(name, value)).collect()
    }
}
