//! Messages from Debezium and Canal, for shops that run one already.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::Change;
use super::settle::Settler;
use crate::store::Unavailable;
use crate::value::{Id, Invalid};

/// How long a message may wait for its transaction to be seen, before its sender is asked to retry.
const SETTLE_DEADLINE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Intake(pub Settler);

impl Intake {
    /// Returns once the invalidation is safe: made, or stored in the outbox while Redis is down.
    pub async fn invalidate(&self, change: &Change) -> Result<(), Unavailable> {
        if change.is_empty() {
            return Ok(());
        }
        match tokio::time::timeout(SETTLE_DEADLINE, self.0.wait(change)).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(_)) => self.0.catalog.invalidate_later(change.products()).await,
            Err(_) => Err(Unavailable::Locked),
        }
    }
}

/// What one message, or an array of them, says about `products`; and how many said nothing of it.
pub fn parse(body: &Value) -> Result<(Change, usize), Invalid> {
    let messages = body.as_array().map_or(std::slice::from_ref(body), Vec::as_slice);
    let changes = messages.iter().enumerate().map(|(n, message)| {
        let place = if body.is_array() { format!("[{n}]") } else { "body".into() };
        read(message).map_err(|why| Invalid::new(&place, why))
    });
    let changes = changes.collect::<Result<Vec<_>, _>>()?;
    let mut all = Change::merged(&changes);
    if all.witnesses.len() > super::NAMED_PRODUCTS {
        all = Change::unknown_rows();
    }
    Ok((all, changes.iter().filter(|change| change.is_empty()).count()))
}

fn read(message: &Value) -> Result<Change, &'static str> {
    let message = message.get("payload").unwrap_or(message);
    if message.is_null() {
        // A tombstone, which follows a delete that has its own message.
        Ok(Change::default())
    } else if message.get("source").is_some() {
        debezium(message)
    } else if message.get("isDdl").is_some() {
        canal(message)
    } else if message.as_object().is_some_and(|fields| fields.keys().eq(["ts_ms"])) {
        // Debezium's heartbeat.
        Ok(Change::default())
    } else {
        Err("neither a Debezium envelope (with `source`) nor a Canal flat message (with `isDdl`)")
    }
}

fn debezium(envelope: &Value) -> Result<Change, &'static str> {
    if let Some(ddl) = envelope["ddl"].as_str() {
        return Ok(statement(ddl));
    }
    if !is_products(&envelope["source"]["table"]).ok_or("`source.table` is missing")? {
        return Ok(Change::default());
    }
    match envelope["op"].as_str() {
        Some("t") => Ok(Change::everything()),
        Some("r" | "c" | "u" | "d") => {
            let mut change = rows([&envelope["before"], &envelope["after"]])
                .ok_or("neither `before` nor `after` has an `id`")?;
            // Binary columns come as base64, and without the schema nothing says which those are.
            let decoded = change
                .ids
                .iter()
                .filter_map(|id| String::from_utf8(BASE64_STANDARD.decode(id.as_str()).ok()?).ok());
            change.ids.extend(Vec::from_iter(decoded.filter_map(|text| Id::parse(&text).ok())));
            Ok(change)
        }
        _ => Err("`op` must be r, c, u, d or t"),
    }
}

fn canal(message: &Value) -> Result<Change, &'static str> {
    let ours = is_products(&message["table"]).ok_or("`table` is missing")?;
    if message["isDdl"] == true || message["type"] == "QUERY" {
        return Ok(if ours {
            Change::everything()
        } else {
            statement(message["sql"].as_str().unwrap_or_default())
        });
    }
    if !ours {
        return Ok(Change::default());
    }
    let [data, old] = ["data", "old"].map(|field| message[field].as_array().into_iter().flatten());
    rows(data.chain(old)).ok_or("no row of `data` has an `id`")
}

/// The database isn't compared: pipelines rename it, and a needless invalidation is harmless.
fn is_products(table: &Value) -> Option<bool> {
    Some(table.as_str()?.eq_ignore_ascii_case("products"))
}

fn statement(sql: &str) -> Change {
    let mut words = sql.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    if words.any(|word| word.eq_ignore_ascii_case("products")) {
        Change::everything()
    } else {
        Change::default()
    }
}

fn rows<'r>(rows: impl IntoIterator<Item = &'r Value>) -> Option<Change> {
    let mut ids = Vec::from_iter(rows.into_iter().filter_map(|row| match &row["id"] {
        Value::String(text) => Some(Id::trusted(text)),
        Value::Number(number) => Some(Id::trusted(&number.to_string())),
        _ => None,
    }));
    ids.dedup();
    Some(Change { witnesses: vec![ids.first()?.clone()], ids, ..Change::default() })
}
