//! A product, and the form in which it is cached and sent.

use bytes::Bytes;
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::value::{Id, Time};

/// What a writer chooses.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Content {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub description: Option<String>,
    /// In the currency's smallest unit, such as cents.
    pub price_minor: i64,
    /// ISO 4217.
    pub currency: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false, value_type = Option<Vec<Id>>)]
    pub skus: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false, value_type = Option<std::collections::BTreeMap<String, serde_json::Value>>)]
    pub attributes: Option<Box<RawValue>>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Product {
    pub id: Id,
    #[serde(flatten)]
    #[schema(inline)]
    pub content: Content,
    /// Rises by one with each write through the API.
    pub version: i64,
    pub updated_at: Time,
}

/// A product's JSON, made once for each load.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Document {
    pub json: Bytes,
    /// A quoted hash of the JSON, so it follows changes in SQL that leave `version` alone.
    pub etag: Bytes,
}

impl Document {
    pub fn new(json: &[u8]) -> Self {
        let tag = format!("\"{:032x}\"", xxhash_rust::xxh3::xxh3_128(json));
        // One allocation, since most of a hit's cost is fetching it into the processor's cache.
        let mut json = Bytes::from([tag.as_bytes(), json].concat());
        Self { etag: json.split_to(tag.len()), json }
    }
}

impl From<&Product> for Document {
    fn from(product: &Product) -> Self {
        Self::new(&serde_json::to_vec(product).expect("products have string keys"))
    }
}

/// Where a read was answered from, nearest first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Layer {
    Memory,
    Redis,
    /// Someone else's load from MySQL, which it waited for.
    Collapsed,
    Mysql,
    /// MySQL, because the cache can't be trusted just now.
    Bypass,
}

#[derive(Clone, Debug)]
pub struct Served {
    /// `None`: there is no such product.
    pub document: Option<Document>,
    pub layer: Layer,
}
