//! `POST /v1/audits`

use actix_web::post;
use indicatif::ProgressBar;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;

use super::auth::Key;
use super::input::Input;
use super::{Reply, Shared, output};
use crate::findings::{Report, Scope};
use crate::limits::AUDIT_SAMPLE;
use crate::value::Whole;

pub fn routes(config: &mut ServiceConfig) {
    config.service(audit);
}

type Sample = Whole<1, AUDIT_SAMPLE>;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"sample": 100})))]
struct Audit {
    /// Check this many of each kind of data. Without it, everything is checked.
    #[schema(inline)]
    sample: Option<Sample>,
    /// Also repair what can be derived again. The stock ledger is never rewritten.
    #[serde(default)]
    repair: bool,
}

/// Check the books
///
/// Safe under traffic.
#[utoipa::path(tag = "Operations", request_body = Option<Audit>, responses(
    (status = 200, description = "What was checked, and what disagrees", body = Report),
))]
#[post("/v1/audits")]
async fn audit(_: Key, state: Shared, mut input: Input) -> Reply {
    input.query(&[])?;
    let Audit { sample, repair } = input.json().await?;
    let scope = Scope { sample: sample.map(Whole::get), repair };
    Ok(output::ok(&state.service.auditor.run(scope, ProgressBar::hidden()).await?))
}
