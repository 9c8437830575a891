//! `stockade demo`: the shop that the examples in Swagger UI and the README run against.
//! Loading it again changes nothing that is already there.

use anyhow::anyhow;
use serde_json::json;

use crate::catalog::{self, Conditions, Draft, Write};
use crate::counters::{self, Action, CountKey};
use crate::limits::HOLD_SECONDS;
use crate::service::Service;
use crate::stock::{Cart, Change, Edit, Guard, Hold, LevelKey, Line, Request, Status};
use crate::value::Id;

const LEVELS: [(&str, i64); 4] =
    [("tshirt-red-m", 100), ("tshirt-red-l", 80), ("mug-blue", 250), ("load-test", 1_000_000_000)];
const ORDERS: [(&str, Status); 3] =
    [("order-1001", Status::Held), ("order-1002", Status::Held), ("order-1003", Status::Confirmed)];

const LIKES: [(&str, &str); 3] = [("tshirt-red", "ada"), ("tshirt-red", "alan"), ("mug", "alan")];

const PRODUCTS: [(&str, &str, i64, &[&str]); 2] = [
    ("tshirt-red", "Red T-shirt", 2400, &["tshirt-red-m", "tshirt-red-l"]),
    ("mug", "Blue mug", 1200, &["mug-blue"]),
];

pub async fn load(service: &Service) -> anyhow::Result<()> {
    let level = |sku| LevelKey::new(Id::trusted(sku), None);
    let mut requests = Vec::from(LEVELS.map(|(sku, on_hand)| {
        Request::Edit(
            Edit { level: level(sku), change: Change::Set { on_hand, guard: Guard::Absent } },
            None,
        )
    }));
    for (id, status) in ORDERS {
        let lines = [Line::new(level("mug-blue"), 2)].into();
        let hold = Hold { asked_seconds: None, default_seconds: HOLD_SECONDS };
        let cart = Cart::new(Some(Id::trusted(id)), lines, Some(Id::trusted("ada")), status, hold);
        requests.push(Request::Reserve(cart));
    }
    for request in requests {
        // A refusal means that it was loaded before, and has been used since.
        let _ = service.stock.submit(request).await?;
    }
    for (item, user) in LIKES {
        let action = Action::Like { user: Id::trusted(user), liked: true };
        let _ = service
            .counters
            .write(counters::Request { count: CountKey::likes(Id::trusted(item)), action })
            .await?;
    }
    for (id, name, price_minor, skus) in PRODUCTS {
        let draft =
            json!({"name": name, "price_minor": price_minor, "currency": "EUR", "skus": skus});
        let content = serde_json::from_value::<Draft>(draft)?
            .try_into()
            .map_err(|invalid| anyhow!("{invalid:?}"))?;
        let conditions = Conditions { if_none_match: Some("*".into()), ..Conditions::default() };
        let _ = service
            .catalog
            .write(Write { id: Id::trusted(id), edit: catalog::Edit::Put(content), conditions }, 0)
            .await?;
    }
    Ok(())
}
