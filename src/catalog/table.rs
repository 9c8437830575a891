//! How products are read from and written to MySQL.

use serde_json::value::RawValue;
use sqlx::FromRow;
use sqlx::mysql::MySqlRow;

use super::model::{Content, Product};
use crate::store::record::Record;
use crate::store::sql::{List, Part, Sql, sql};
use crate::value::Id;

const COLUMNS: &str = "id, name, description, price_minor, currency, skus, attributes, version";

impl Product {
    pub(super) fn select_all() -> Sql {
        sql![
            "SELECT ",
            COLUMNS,
            ", CAST(UNIX_TIMESTAMP(updated_at) * 1000 AS SIGNED) FROM products"
        ]
    }
}

impl Record for Product {
    type Key = Id;

    fn key(&self) -> &Id {
        &self.id
    }

    fn select<'k>(ids: impl IntoIterator<Item = &'k Id>) -> Sql {
        sql![Self::select_all(), " FORCE INDEX (PRIMARY) WHERE id IN (", List(ids), ")"]
    }
}

impl FromRow<'_, MySqlRow> for Product {
    fn from_row(row: &MySqlRow) -> sqlx::Result<Self> {
        let (id, name, description, price_minor, currency, skus, attributes, version, updated_at) =
            FromRow::from_row(row)?;
        // Whatever SQL has put in one row must not fail the others that are read with it.
        let json = |text: Option<String>| RawValue::from_string(text?).ok();
        let content = Content {
            name,
            description,
            price_minor,
            currency,
            skus: json(skus),
            attributes: json(attributes),
        };
        Ok(Self { id, content, version, updated_at })
    }
}

impl Part for &Product {
    fn write(self, sql: &mut Sql) {
        let Content { name, description, price_minor, currency, skus, attributes } = &self.content;
        let [skus, attributes] =
            [skus, attributes].map(|json| json.as_ref().map(|json| json.get().as_bytes()));
        let description = description.as_ref().map(String::as_bytes);
        let updated_at = sql!["FROM_UNIXTIME(", self.updated_at, " / 1000)"];
        (
            &self.id,
            name.as_bytes(),
            description,
            *price_minor,
            currency.as_bytes(),
            skus,
            attributes,
            self.version,
            updated_at,
        )
            .write(sql);
    }
}

/// A plain insert, so that it fails if someone else has created the product meanwhile.
pub fn insert<'p>(products: impl IntoIterator<Item = &'p Product>) -> Sql {
    sql!["INSERT INTO products (", COLUMNS, ", updated_at) VALUES ", List(products)]
}

/// Leaves alone any columns that the shop has added.
pub fn update<'p>(products: impl IntoIterator<Item = &'p Product>) -> Sql {
    insert(products).then(
        " ON DUPLICATE KEY UPDATE name = VALUES(name), description = VALUES(description), \
         price_minor = VALUES(price_minor), currency = VALUES(currency), skus = VALUES(skus), \
         attributes = VALUES(attributes), version = VALUES(version), updated_at = VALUES(updated_at)",
    )
}

pub fn delete<'i>(ids: impl IntoIterator<Item = &'i Id>) -> Sql {
    sql!["DELETE products FROM products FORCE INDEX (PRIMARY) WHERE id IN (", List(ids), ")"]
}

pub fn in_order_after(id: &Id) -> Sql {
    sql![" WHERE id > CONVERT(", id, " USING utf8mb4) COLLATE utf8mb4_bin ORDER BY id"]
}
