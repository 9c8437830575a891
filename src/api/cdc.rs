//! `POST /v1/cdc`

use std::collections::HashMap;

use actix_web::post;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;

use super::input::{self, Input};
use super::signature::KeyOrSignature;
use super::{Reply, Shared, output};
use crate::cdc::intake;
use crate::limits::BATCH_BODY_BYTES;

pub fn routes(config: &mut ServiceConfig) {
    config.service(take_changes);
}

/// A Debezium envelope, with or without its schema; a Canal flat message; or an array of them.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[schema(examples(json!({"op": "u", "source": {"table": "products"}, "after": {"id": "mug"}})))]
#[expect(dead_code, reason = "it only describes")]
enum Messages {
    One(HashMap<String, Value>),
    Many(Vec<Value>),
    Tombstone,
}

#[derive(Serialize, ToSchema)]
struct Taken {
    /// Messages that weren't about `products`.
    ignored: usize,
}

/// Report changes to `products`, from Debezium or Canal
///
/// In place of a key it takes a Standard Webhooks signature, made with `STOCKADE_CDC_SECRET`.
#[utoipa::path(tag = "Integration", request_body = Messages, responses(
    (status = 200, description = "The invalidation is safe", body = Taken),
))]
#[post("/v1/cdc")]
async fn take_changes(caller: KeyOrSignature, state: Shared, mut input: Input) -> Reply {
    input.query(&[])?;
    let body = input.bytes(BATCH_BODY_BYTES).await?;
    caller.verify(&body)?;
    let (change, ignored) = intake::parse(&input::parse_any(&body)?)?;
    state.service.cdc.invalidate(&change).await?;
    Ok(output::ok(&Taken { ignored }))
}
