//! `POST /v1/cdc`, with the binlog reader off.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};

use crate::support::*;

/// Changes a cached product behind the cache's back, reports `message`, and says whether that
/// invalidated it.
async fn invalidates(shop: &Shop, api: &Client, id: &str, message: &Value) -> bool {
    let name = uuid::Uuid::now_v7().to_string();
    api.cached(id).await;
    shop.sql(&format!("REPLACE INTO products (id, name) VALUES ('{id}', '{name}')")).await;
    api.post("/v1/cdc", message.clone()).await.is(200);
    api.name(id).await == name
}

fn debezium(table: &str, id: &str) -> Value {
    json!({"op": "u", "source": {"db": "shop", "table": table}, "before": null, "after": {"id": id}})
}

#[tokio::test]
async fn messages_about_products_invalidate_them_and_others_do_not() {
    let shop = Shop::new().await;
    let api = shop.start_with([no_binlog()]).await;
    let canal = |data, old| json!({"isDdl": false, "type": "UPDATE", "table": "products", "data": data, "old": old});
    for (message, expected) in [
        (debezium("products", "mug"), true),
        (json!({"schema": {}, "payload": debezium("products", "mug")}), true),
        (json!([null, debezium("orders", "1"), debezium("products", "bXVn")]), true),
        (json!({"op": "t", "source": {"table": "products"}}), true),
        (canal(json!([{"id": "cup"}, {"id": "mug"}]), json!(null)), true),
        (canal(json!([{"id": "cup"}]), json!([{"id": "mug"}])), true),
        (json!({"isDdl": true, "table": "fresh", "sql": "RENAME TABLE fresh TO `products`"}), true),
        (debezium("products", "cup"), false),
        (debezium("orders", "mug"), false),
        (json!(null), false),
    ] {
        assert_eq!(invalidates(&shop, &api, "mug", &message).await, expected, "{message}");
    }
    for (message, field, why) in [
        (json!({"id": "mug"}), "body", "neither"),
        (json!([null, {"op": "x", "source": {"table": "products"}}]), "[1]", "`op`"),
        (
            json!({"op": "u", "source": {"table": "products"}, "after": {"name": "x"}}),
            "body",
            "`id`",
        ),
    ] {
        let problem = api.post("/v1/cdc", message).await.problem(422, "invalid_request");
        assert!(
            problem["field"] == field && problem["detail"].as_str().unwrap().contains(why),
            "{problem}"
        );
    }
}

#[tokio::test]
async fn a_message_taken_while_redis_is_cut_off_is_not_lost() {
    let shop = Shop::standalone().await;
    let (proxy, through_proxy) = shop.redis_proxy().await;
    let api = shop.start_with([no_binlog(), through_proxy]).await;
    shop.sql("INSERT INTO products (id, name) VALUES ('a', 'old')").await;
    for (name, message) in [
        ("named", debezium("products", "a")),
        ("all", json!({"op": "t", "source": {"table": "products"}})),
    ] {
        shop.outbox_drained().await;
        api.cached("a").await;
        proxy.cut(true);
        shop.sql(&format!("UPDATE products SET name = '{name}'")).await;
        api.post("/v1/cdc", message).await.is(200);
        assert_eq!(api.name("a").await, name);
        proxy.cut(false);
        assert_eq!(api.cached("a").await, name);
    }
}

#[tokio::test]
async fn a_webhook_signature_stands_in_for_a_key() {
    let shop = Shop::new().await;
    let secret = b"a secret of 24 good bytes";
    let api = shop
        .start_with([("STOCKADE_CDC_SECRET", format!("whsec_{}", BASE64_STANDARD.encode(secret)))])
        .await;
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    for (key, signed_body, time, path, status) in [
        (&secret[..], "null", now, "/v1/cdc", 200),
        (b"another secret", "null", now, "/v1/cdc", 401),
        (secret, "[]", now, "/v1/cdc", 401),
        (secret, "null", now - 600, "/v1/cdc", 401),
        (secret, "null", now, "/v1/audits", 401),
    ] {
        let mac = Hmac::<sha2::Sha256>::new_from_slice(key)
            .unwrap()
            .chain_update(format!("m1.{time}.{signed_body}"));
        let signature =
            format!("v1,b2xk v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()));
        let call = api
            .anonymous("POST", path)
            .header("webhook-id", "m1")
            .header("webhook-timestamp", &time.to_string());
        call.header("webhook-signature", &signature).body("null").await.is(status);
    }
}

/// Captured from Debezium 3.6, and from Apache Flink's test data for Canal.
#[tokio::test]
#[ignore = "needs STOCKADE_TEST_DATA"]
async fn real_messages_are_understood() {
    let shop = Shop::new().await;
    let api = shop.start_with([no_binlog()]).await;
    let lines = |name| std::fs::read_to_string(real_data(name)).unwrap();
    for line in lines("debezium-events.jsonl").lines() {
        let event: Value = serde_json::from_str(line).unwrap();
        let id =
            event["key"].get("payload").unwrap_or(&event["key"])["id"].as_str().unwrap_or("any");
        assert_eq!(
            invalidates(&shop, &api, id, &event["value"]).await,
            !event["value"].is_null(),
            "{line}"
        );
    }
    for line in lines("canal-messages.jsonl").lines() {
        let mut message: Value = serde_json::from_str(line).unwrap();
        let id = message["data"][0]["id"].as_str().unwrap_or("any").to_owned();
        assert!(!invalidates(&shop, &api, &id, &message).await, "it is about another table");
        message["table"] = json!("products");
        assert!(invalidates(&shop, &api, &id, &message).await, "{line}");
    }
}
