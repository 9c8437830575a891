//! Errors as RFC 9457 problems, and the one table of their codes.

use std::borrow::Cow;

use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderValue};
use actix_web::{HttpResponse, ResponseError};
use serde::Serialize;
use utoipa::ToSchema;

use super::levels::LevelView;
use super::output;
use crate::store::Unavailable;
use crate::value::{Id, Invalid};

macro_rules! codes {
    ($($code:ident = $status:literal, $title:literal;)*) => {
        /// What went wrong. These names are stable.
        #[derive(Clone, Copy, Debug, Serialize, ToSchema, strum::IntoStaticStr)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        pub enum Code {
            $($code,)*
        }

        impl Code {
            fn status_and_title(self) -> (u16, &'static str) {
                match self {
                    $(Self::$code => ($status, $title),)*
                }
            }
        }
    };
}

codes! {
    UnreadableRequest = 400, "The request can't be read";
    Unauthorized = 401, "A valid key or token is needed";
    Forbidden = 403, "This caller may not do that";
    NotFound = 404, "Not found";
    UnknownSku = 404, "Unknown SKU";
    UnknownReservation = 404, "Unknown reservation";
    UnknownProduct = 404, "Unknown product";
    MethodNotAllowed = 405, "Method not allowed";
    InsufficientStock = 409, "Not enough stock";
    StockChanged = 409, "The level is not what the request expects";
    ReservationHeld = 409, "The reservation is only held";
    ReservationConfirmed = 409, "The reservation is confirmed";
    ReservationFulfilled = 409, "The reservation is fulfilled";
    ReservationReleased = 409, "The reservation was released";
    ReservationCancelled = 409, "The reservation was cancelled";
    ReservationExpired = 409, "The reservation has expired";
    ExceedsReservation = 409, "The reservation doesn't have those units";
    SaleNotStarted = 409, "The sale has not started";
    SaleEnded = 409, "The sale has ended";
    UserLimitReached = 409, "The user has reached the limit";
    HoldLimitReached = 409, "The shopper is holding too many units";
    CursorGone = 410, "The feed no longer has that place";
    PreconditionFailed = 412, "The product is not what the request expects";
    BodyTooLarge = 413, "The body is too large";
    InvalidRequest = 422, "The request is not valid";
    IdempotencyKeyReused = 422, "The key was used for another request";
    RateLimited = 429, "Too many requests";
    Overloaded = 503, "The service is overloaded";
    DatabaseUnavailable = 503, "The database is unavailable";
    Locked = 503, "A row is locked";
}

/// An RFC 9457 problem.
#[derive(Debug, Serialize, ToSchema, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    pub status: u16,
    pub code: Code,
    title: &'static str,
    detail: Cow<'static, str>,
    /// The field, parameter or header at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false, value_type = Option<String>)]
    field: Option<Box<str>>,
    /// With `insufficient_stock`, `exceeds_reservation` and `unknown_sku`: every line at fault.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub lines: Vec<ProblemLine>,
    /// With `stock_changed`: the level as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub level: Option<Box<LevelView>>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ProblemLine {
    pub sku: Id,
    pub location: Id,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub requested: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub available: Option<i64>,
}

impl Problem {
    pub fn new(code: Code, detail: impl Into<Cow<'static, str>>) -> Self {
        let (status, title) = code.status_and_title();
        Self {
            status,
            code,
            title,
            detail: detail.into(),
            field: None,
            lines: Vec::new(),
            level: None,
        }
    }

    pub fn invalid(field: &str, why: impl std::fmt::Display) -> Self {
        Self {
            field: Some(field.into()),
            ..Self::new(Code::InvalidRequest, format!("{field}: {why}"))
        }
    }

    pub fn forbidden(why: &'static str) -> Self {
        Self::new(Code::Forbidden, why)
    }
}

impl ResponseError for Problem {
    fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(self.status).expect("the table holds HTTP statuses")
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = output::json_as("application/problem+json", self.status_code(), self);
        let extra = match self.status {
            401 => (header::WWW_AUTHENTICATE, "Bearer"),
            429 | 503 => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(extra.0, HeaderValue::from_static(extra.1));
        response
    }
}

impl From<Invalid> for Problem {
    fn from(Invalid { field, why }: Invalid) -> Self {
        Self::invalid(&field, why)
    }
}

impl From<Unavailable> for Problem {
    fn from(why: Unavailable) -> Self {
        let code = match why {
            Unavailable::Overloaded | Unavailable::Backlog => Code::Overloaded,
            Unavailable::Database => Code::DatabaseUnavailable,
            Unavailable::Locked => Code::Locked,
        };
        Self::new(code, why.to_string())
    }
}
