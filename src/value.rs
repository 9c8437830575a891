//! The validated values that every layer shares: identifiers, whole numbers and times.

use std::borrow::Cow;
use std::fmt;

use chrono::{DateTime, Datelike, SecondsFormat};
use serde::de::{self, Unexpected};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smol_str::SmolStr;
use utoipa::openapi::RefOr;
use utoipa::openapi::schema::{KnownFormat, ObjectBuilder, Schema, SchemaFormat, Type};
use utoipa::{PartialSchema, ToSchema};

use crate::limits::{ID_BYTES, MAX_NUMBER};

/// A SKU, location, user or other name. Compared byte for byte, and cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(SmolStr);

#[derive(Debug, thiserror::Error)]
pub enum InvalidId {
    #[error("must be 1 to {ID_BYTES} bytes long")]
    Length,
    #[error("must not contain control characters")]
    Control,
    #[error("must not start or end with white space")]
    Padded,
    #[error("must not be `.` or `..`")]
    Dots,
}

impl Id {
    pub fn parse(text: &str) -> Result<Self, InvalidId> {
        if text.is_empty() || text.len() > ID_BYTES {
            Err(InvalidId::Length)
        } else if text.chars().any(char::is_control) {
            Err(InvalidId::Control)
        } else if text.trim() != text {
            Err(InvalidId::Padded)
        } else if matches!(text, "." | "..") {
            Err(InvalidId::Dots)
        } else {
            Ok(Self(text.into()))
        }
    }

    /// For text that comes from a store or from the code, not from a caller.
    pub fn trusted(text: &str) -> Self {
        Self(text.into())
    }

    /// A new id. These rise with time, so their rows go at the end of an index.
    pub fn generate() -> Self {
        uuid::Uuid::now_v7().into()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn text(&self) -> SmolStr {
        self.0.clone()
    }
}

impl From<uuid::Uuid> for Id {
    fn from(uuid: uuid::Uuid) -> Self {
        Self::trusted(uuid.simple().encode_lower(&mut [0; 32]))
    }
}

impl std::str::FromStr for Id {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        Self::parse(text)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Id;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string, or an integer below 2^53")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Id, E> {
                Id::parse(text).map_err(E::custom)
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Id, E> {
                // A larger number has probably been rounded on its way here.
                if number > MAX_NUMBER.unsigned_abs() {
                    return Err(E::invalid_value(Unexpected::Unsigned(number), &self));
                }
                Ok(Id::trusted(itoa::Buffer::new().format(number)))
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

impl PartialSchema for Id {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new()
            .schema_type(Type::String)
            .min_length(Some(1))
            .max_length(Some(ID_BYTES))
            .description(Some(
                "1 to 128 UTF-8 bytes, compared exactly. No control characters or outer white \
                 space. In a body, an integer below 2^53 stands for its digits.",
            ))
            .into()
    }
}

impl ToSchema for Id {}

/// A whole number that a caller sent, from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Whole<const MIN: i64, const MAX: i64>(i64);

pub type Quantity = Whole<1, MAX_NUMBER>;
pub type Units = Whole<0, MAX_NUMBER>;
pub type Delta = Whole<{ -MAX_NUMBER }, MAX_NUMBER>;

#[derive(Debug, thiserror::Error)]
#[error("must be a whole number from {0} to {1}")]
pub struct OutOfRange(i64, i64);

impl<const MIN: i64, const MAX: i64> Whole<MIN, MAX> {
    pub fn get(self) -> i64 {
        self.0
    }

    fn within(number: Option<i64>) -> Result<Self, OutOfRange> {
        let number = number.filter(|number| (MIN..=MAX).contains(number));
        number.map(Self).ok_or(OutOfRange(MIN, MAX))
    }
}

impl<const MIN: i64, const MAX: i64> std::str::FromStr for Whole<MIN, MAX> {
    type Err = OutOfRange;

    fn from_str(text: &str) -> Result<Self, OutOfRange> {
        Self::within(text.parse().ok())
    }
}

impl<'de, const MIN: i64, const MAX: i64> Deserialize<'de> for Whole<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Through a float, so that `2.0` is 2. Every number in range is exact as one.
        let number = serde_json::Value::deserialize(deserializer)?.as_f64();
        let whole = number.filter(|n| n.fract() == 0.0).map(|n| n as i64);
        Self::within(whole).map_err(de::Error::custom)
    }
}

impl<const MIN: i64, const MAX: i64> PartialSchema for Whole<MIN, MAX> {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new()
            .schema_type(Type::Integer)
            .format(Some(SchemaFormat::KnownFormat(KnownFormat::Int64)))
            .minimum(Some(MIN))
            .maximum(Some(MAX))
            .into()
    }
}

impl<const MIN: i64, const MAX: i64> ToSchema for Whole<MIN, MAX> {
    fn name() -> Cow<'static, str> {
        format!("Whole{MIN}To{MAX}").into()
    }
}

/// Milliseconds since 1970 by a store's clock. RFC 3339 in JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(pub i64);

impl Time {
    /// By this machine's clock, so never for a time that is stored.
    pub fn here() -> Self {
        Self(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64)
    }

    pub fn plus_seconds(self, seconds: i64) -> Self {
        Self(self.0 + seconds * 1000)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let time = DateTime::from_timestamp_millis(self.0).unwrap_or_default();
        serializer.serialize_str(&time.to_rfc3339_opts(SecondsFormat::Millis, true))
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = DateTime::parse_from_rfc3339(&String::deserialize(deserializer)?).ok();
        // Outside these years, an offset could take it where RFC 3339 can't follow in UTC.
        let time = time.filter(|time| (0..=9999).contains(&time.to_utc().year()));
        time.map(|time| Self(time.timestamp_millis())).ok_or_else(|| {
            de::Error::custom("must be a time with its offset, such as 2030-01-31T09:00:00Z")
        })
    }
}

/// For leaving a zero out of JSON.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A hash of what a request asks for, the same in every release, to tell a retry from a reused key.
pub fn fingerprint(asked: &impl Serialize) -> i64 {
    let json = serde_json::to_vec(asked).expect("requests have string keys");
    xxhash_rust::xxh3::xxh3_64(&json).cast_signed()
}

/// A field that isn't valid, and why.
#[derive(Debug)]
pub struct Invalid {
    pub field: String,
    pub why: String,
}

impl Invalid {
    pub fn new(field: &str, why: impl fmt::Display) -> Self {
        Self { field: field.into(), why: why.to_string() }
    }
}

/// Reads JSON. Only a failure pays for finding the field at fault.
pub fn from_json<T: de::DeserializeOwned>(json: &[u8]) -> Result<T, Invalid> {
    serde_json::from_slice(json).map_err(|error| {
        let located = serde_path_to_error::deserialize::<_, T>(
            &mut serde_json::Deserializer::from_slice(json),
        );
        let path = located.err().map_or(".".into(), |error| error.path().to_string());
        let message = error.to_string();
        let why = message.rsplit_once(" at line ").map_or(&*message, |(why, _)| why);
        // serde's path stops at the object that lacks a field, or has it twice.
        let named =
            ["missing field `", "duplicate field `"].iter().find_map(|lead| why.strip_prefix(lead));
        let field = match (path.as_str(), named.map(|name| name.trim_end_matches('`'))) {
            (".", None) => "body".into(),
            (".", Some(name)) => name.into(),
            (_, None) => path,
            (_, Some(name)) => format!("{path}.{name}"),
        };
        Invalid::new(&field, why)
    })
}
