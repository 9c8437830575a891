//! `/v1/stock/{sku}/rules`

use actix_web::{get, put};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;

use super::auth::{Key, ReadKey};
use super::input::Input;
use super::levels::unknown_sku;
use super::openapi::Sku;
use super::problem::Problem;
use super::{Reply, Shared, output};
use crate::stock::SaleRules;
use crate::value::{Id, Quantity, Time, Units, Whole};

pub fn routes(config: &mut ServiceConfig) {
    config.service(set_rules).service(get_rules);
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"limit_per_user": 50})))]
struct NewRules {
    /// Over all locations, counted from when the SKU went from having no limit to having one.
    #[schema(inline)]
    limit_per_user: Option<Quantity>,
    starts_at: Option<Time>,
    ends_at: Option<Time>,
    /// Units that each location may hold or confirm beyond what it has.
    #[schema(inline)]
    backorder: Option<Units>,
    #[serde(default, rename = "sku")]
    #[schema(ignore, value_type = Object)]
    _sku: IgnoredAny,
}

#[derive(Serialize, ToSchema)]
#[schema(as = SaleRules)]
struct RulesView {
    sku: Id,
    #[schema(required)]
    limit_per_user: Option<i64>,
    #[schema(required)]
    starts_at: Option<Time>,
    #[schema(required)]
    ends_at: Option<Time>,
    backorder: i64,
}

fn shown(sku: Id, rules: Option<SaleRules>) -> Reply {
    let rules = rules.ok_or_else(|| unknown_sku(&sku))?;
    let (starts_at, ends_at) = (rules.starts_at(), rules.ends_at());
    let SaleRules { limit_per_user, backorder, .. } = rules;
    Ok(output::ok(&RulesView { sku, limit_per_user, starts_at, ends_at, backorder }))
}

/// Replace a SKU's sale rules
///
/// A cart that breaks one gets 409 `user_limit_reached`, `sale_not_started` or `sale_ended`.
/// `{}` removes them all.
#[utoipa::path(tag = "Stock", params(("sku" = String, Path, example = "tshirt-red-l")), request_body = NewRules, responses(
    (status = 200, description = "The rules", body = RulesView),
    (status = 404, description = "`unknown_sku`"),
))]
#[put("/{sku}/rules")]
async fn set_rules(_: Key, state: Shared, mut input: Input) -> Reply {
    input.query(&[])?;
    let (sku, new): (_, NewRules) = (input.path("sku")?, input.json().await?);
    if new.starts_at.zip(new.ends_at).is_some_and(|(start, end)| end <= start) {
        return Err(Problem::invalid("ends_at", "must be after starts_at"));
    }
    let rules = SaleRules {
        limit_per_user: new.limit_per_user.map(Whole::get),
        starts_at_ms: new.starts_at.map(|time| time.0),
        ends_at_ms: new.ends_at.map(|time| time.0),
        backorder: new.backorder.map_or(0, Whole::get),
        ..SaleRules::default()
    };
    let is_known = state.service.stock.set_rules(&sku, rules).await?;
    shown(sku, is_known.then_some(rules))
}

/// Read a SKU's sale rules
#[utoipa::path(tag = "Stock", params(Sku), responses(
    (status = 200, description = "The rules", body = RulesView),
    (status = 404, description = "`unknown_sku`"),
))]
#[get("/{sku}/rules")]
async fn get_rules(_: ReadKey, state: Shared, input: Input) -> Reply {
    input.query(&[])?;
    let sku = input.path("sku")?;
    let rules = state.service.stock.rules(&sku).await?;
    shown(sku, rules)
}
