//! What a write asks for, and what it does to a product. No I/O.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::to_raw_value;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::model::{Content, Document, Product};
use crate::limits::{ATTRIBUTE_DEPTH, BODY_BYTES, NAME_CHARS, PRODUCT_SKUS};
use crate::value::{Id, Invalid, Time, Units, from_json};

/// A product as a caller sends it.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({
    "name": "Enamel teapot", "price_minor": 3400, "currency": "EUR", "skus": ["mug-blue"], "attributes": {"litres": 1.2}
})))]
pub struct Draft {
    #[schema(min_length = 1, max_length = 1000)]
    name: String,
    description: Option<String>,
    /// In the currency's smallest unit, such as cents.
    #[schema(value_type = i64, minimum = 0)]
    price_minor: Units,
    /// ISO 4217.
    #[schema(pattern = "^[A-Z]{3}$")]
    currency: String,
    #[schema(max_items = 1000)]
    skus: Option<Vec<Id>>,
    /// Any JSON object, nested up to 20 deep.
    attributes: Option<Map<String, Value>>,
    /// Needed in a batch. Elsewhere the path names the product, and this is ignored.
    #[serde(default, rename = "id")]
    #[schema(value_type = Id)]
    _id: IgnoredAny,
    #[serde(default, rename = "version")]
    #[schema(ignore, value_type = Object)]
    _version: IgnoredAny,
    #[serde(default, rename = "updated_at")]
    #[schema(ignore, value_type = Object)]
    _updated_at: IgnoredAny,
}

impl TryFrom<Draft> for Content {
    type Error = Invalid;

    fn try_from(draft: Draft) -> Result<Self, Invalid> {
        let Draft { name, description, price_minor, currency, skus, attributes, .. } = draft;
        let attributes = attributes.map(Value::Object);
        if name.trim().is_empty() || name.chars().count() > NAME_CHARS {
            return Err(Invalid::new(
                "name",
                format_args!("must be 1 to {NAME_CHARS} characters long"),
            ));
        }
        if currency.len() != 3 || !currency.bytes().all(|letter| letter.is_ascii_uppercase()) {
            return Err(Invalid::new("currency", "must be three capital letters, such as EUR"));
        }
        if skus.as_ref().is_some_and(|skus| skus.len() > PRODUCT_SKUS) {
            return Err(Invalid::new(
                "skus",
                format_args!("must have at most {PRODUCT_SKUS} entries"),
            ));
        }
        if attributes.as_ref().is_some_and(|attributes| depth(attributes) > ATTRIBUTE_DEPTH) {
            return Err(Invalid::new(
                "attributes",
                format_args!("must be nested at most {ATTRIBUTE_DEPTH} deep"),
            ));
        }
        Ok(Self {
            name,
            description,
            price_minor: price_minor.get(),
            currency,
            skus: skus.and_then(|skus| to_raw_value(&skus).ok()),
            attributes: attributes.and_then(|attributes| to_raw_value(&attributes).ok()),
        })
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

pub struct Write {
    pub id: Id,
    pub edit: Edit,
    pub conditions: Conditions,
}

pub enum Edit {
    Put(Content),
    /// An RFC 7396 merge patch.
    Patch(Value),
    Delete,
}

/// `If-Match` and `If-None-Match`, as they were sent.
#[derive(Default)]
pub struct Conditions {
    pub if_match: Option<String>,
    pub if_none_match: Option<String>,
}

impl Conditions {
    /// A weak tag never matches here.
    pub fn if_match_holds(&self, current: Option<&Document>) -> bool {
        self.if_match.as_ref().is_none_or(|tags| names(tags, "", current))
    }

    pub fn if_none_match_holds(&self, current: Option<&Document>) -> bool {
        self.if_none_match.as_ref().is_none_or(|tags| !names(tags, "W/", current))
    }
}

fn names(tags: &str, ignored_prefix: &str, current: Option<&Document>) -> bool {
    let mut tags = tags.split(',').map(|tag| tag.trim().trim_start_matches(ignored_prefix));
    current.is_some_and(|current| tags.any(|tag| tag == "*" || tag.as_bytes() == current.etag))
}

pub type Outcome = Result<Written, Refusal>;

pub enum Written {
    Created(Document),
    Replaced(Document),
    Deleted,
}

impl Written {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Created(document) | Self::Replaced(document) => document.json.len(),
            Self::Deleted => 0,
        }
    }
}

pub enum Refusal {
    UnknownProduct,
    PreconditionFailed,
    Invalid(Invalid),
}

impl Write {
    /// Changes `current` in place, unless the write is refused.
    pub fn apply(&self, current: &mut Option<Product>, now: Time) -> Outcome {
        let document = current.as_ref().map(Document::from);
        if current.is_none() && !matches!(self.edit, Edit::Put(_)) {
            return Err(Refusal::UnknownProduct);
        }
        if !self.conditions.if_match_holds(document.as_ref())
            || !self.conditions.if_none_match_holds(document.as_ref())
        {
            return Err(Refusal::PreconditionFailed);
        }
        let content = match (&self.edit, &document) {
            (Edit::Put(content), _) => content.clone(),
            (Edit::Patch(patch), Some(document)) => {
                patched(document, patch).map_err(Refusal::Invalid)?
            }
            (Edit::Delete, _) | (Edit::Patch(_), None) => {
                *current = None;
                return Ok(Written::Deleted);
            }
        };
        let version = current.as_ref().map_or(1, |product| product.version.saturating_add(1));
        let written = Document::from(&*current.insert(Product {
            id: self.id.clone(),
            content,
            version,
            updated_at: now,
        }));
        Ok(if document.is_some() { Written::Replaced(written) } else { Written::Created(written) })
    }
}

fn patched(current: &Document, patch: &Value) -> Result<Content, Invalid> {
    let mut product: Value = from_json(&current.json)?;
    json_patch::merge(&mut product, patch);
    // A null stays, so that a mistyped field is refused by name rather than removed unnoticed.
    for (field, _) in patch.as_object().into_iter().flatten().filter(|(_, value)| value.is_null()) {
        product[field] = Value::Null;
    }
    let json = product.to_string();
    if json.len() > BODY_BYTES {
        return Err(Invalid::new(
            "body",
            format_args!("the product would pass {BODY_BYTES} bytes"),
        ));
    }
    from_json::<Draft>(json.as_bytes())?.try_into()
}
