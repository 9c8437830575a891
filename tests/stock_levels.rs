//! Levels, their history, and changes made in SQL.

use crate::support::*;

#[tokio::test]
async fn a_stale_form_cannot_erase_sales() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 10).await;
    let mut form = api.get("/v1/stock/a").await.is(200);
    api.deduct("a", 5).await.is(201);

    let refused = api.put("/v1/stock/a", form.clone()).await.problem(409, "stock_changed");
    assert_eq!(refused["level"]["on_hand"], 5);
    form["expected_on_hand"] = json!(10);
    api.put("/v1/stock/a", form.clone()).await.problem(409, "stock_changed");
    assert_eq!(api.level("a").await, [5, 0, 0, 5]);

    form["expected_on_hand"] = json!(5);
    assert_eq!(api.put("/v1/stock/a", form).await.is(200)["on_hand"], 10);
    shop.audit().await;
}

#[tokio::test]
async fn a_recount_leaves_promised_units_promised() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 10).await;
    api.hold("paid", "a", 4, 60).await.is(201);
    api.step("paid", "confirm").await.is(200);

    api.put("/v1/stock/a", json!({"on_hand": 10, "force": true})).await.is(200);
    assert_eq!(api.level("a").await, [10, 0, 4, 6]);

    api.put("/v1/stock/a", json!({"on_hand": 3, "force": true})).await.is(200);
    assert_eq!(api.level("a").await, [3, 0, 4, 0]);
    api.step("paid", "fulfill").await.problem(409, "insufficient_stock");
    shop.audit().await;
}

#[tokio::test]
async fn adjustments_are_exact_bounded_and_happen_once() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 1).await;
    api.stock("b", 0).await;
    let adjust = |sku: &str, delta: i64| {
        api.post(&format!("/v1/stock/{sku}/adjustments"), json!({"delta": delta}))
    };

    let replies = crowd(10, |_| adjust("a", 100_000_000).key("po-7").into_future()).await;
    assert_eq!(with_status(&replies, 200), 10);
    assert_eq!(replies.iter().filter(|reply| reply.replayed()).count(), 9);
    adjust("a", 5).key("po-7").await.problem(422, "idempotency_key_reused");
    adjust("a", -100_000_002).await.problem(409, "insufficient_stock");
    assert_eq!(api.level("a").await[0], 100_000_001);

    let most = (1 << 53) - 1;
    assert!(!adjust("b", most).key("po-7").await.replayed(), "keys are scoped by path");
    assert_eq!(adjust("b", 1).await.problem(422, "invalid_request")["field"], "delta");
    api.deduct("b", 1).await.is(201);
    api.deduct("b", most - 1).await.is(201);
    api.deduct("b", 1).await.problem(409, "insufficient_stock");
    adjust("c", 1).await.problem(404, "unknown_sku");
    shop.audit().await;
}

#[tokio::test]
async fn identifiers_are_compared_byte_for_byte_in_every_layer() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    let skus =
        ["abc", "ABC", "a b", "a/b", "a%2Fb", "a+b", "{a},b", "é", "e\u{301}", "商品", "x'; --\\"];
    let encoded = |sku| {
        percent_encoding::utf8_percent_encode(sku, percent_encoding::NON_ALPHANUMERIC).to_string()
    };
    for (units, sku) in (2..).zip(skus) {
        api.stock(&encoded(sku), units).await;
        api.cart(&[(sku, 1)]).await.is(201);
    }
    eventually(async || shop.redis.keys("*:gate:*").await.len() == skus.len()).await;
    shop.redis.run::<()>(&["FLUSHALL"]).await;
    for (units, sku) in (2..).zip(skus) {
        api.deduct(&encoded(sku), units).await.problem(409, "insufficient_stock");
        assert_eq!(api.deduct(&encoded(sku), units - 1).await.is(201)["lines"][0]["sku"], sku);
    }
    shop.audit().await;
}

#[tokio::test]
async fn locations_are_separate_levels_and_lists_keep_their_order() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 1).await;
    api.stock("b", 2).await;
    api.stock("a?location=york", 7).await;
    let line = json!({"sku": "a", "location": "york", "quantity": 3});
    api.post("/v1/reservations", json!({"lines": [line]})).await.is(201);
    assert_eq!(api.level("a?location=york").await, [7, 3, 0, 4]);
    assert_eq!(api.level("a").await, [1, 0, 0, 1]);

    let list = api.get("/v1/stock?sku=b&sku=nope&sku=a").await.is(200);
    assert_eq!([&list["items"][0]["sku"], &list["items"][1]["sku"]], ["b", "a"]);
    assert_eq!(list["missing"], json!(["nope"]));
}

#[tokio::test]
async fn history_pages_add_up_to_the_level() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 100).await;
    crowd(40, |_| api.deduct("a", 1).into_future()).await;
    api.hold("h", "a", 2, 60).await.is(201);
    api.post("/v1/stock/a/adjustments", json!({"delta": -3, "reason": "broken"})).await.is(200);

    let (mut movements, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = api.get(&format!("/v1/stock/a/movements?limit=7{cursor}")).await.is(200);
        movements.extend(page["items"].as_array().unwrap().clone());
        let Some(next) = page["next_cursor"].as_str() else { break };
        cursor = format!("&cursor={next}");
    }
    let column =
        |name| movements.iter().map(move |movement: &Value| movement[name].as_i64().unwrap());
    assert!(column("seq").eq((1..=43).rev()));
    assert!(column("on_hand").eq([57, 60].into_iter().chain(60..=100)));
    assert_eq!([column("on_hand_delta").sum::<i64>(), column("held_delta").sum()], [57, 2]);
    assert_eq!([&movements[0]["reason"], &movements[1]["reservation"]], ["broken", "h"]);
}

#[tokio::test]
async fn a_change_in_sql_is_seen_at_once_and_booked() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 0).await;
    api.deduct("a", 1).await.problem(409, "insufficient_stock");

    shop.sql("UPDATE stock_levels SET on_hand = 5 WHERE sku = 'a'").await;
    assert_eq!(api.level("a").await[3], 5);
    api.deduct("a", 2).await.is(201);
    shop.sql("UPDATE stock_levels SET on_hand = 0 WHERE sku = 'a'").await;
    api.deduct("a", 1).await.problem(409, "insufficient_stock");

    let history = api.get("/v1/stock/a/movements").await.is(200);
    let kinds = history["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|movement| movement["kind"].as_str().unwrap());
    assert!(kinds.eq(["external", "fulfilled", "external", "set"]));
    shop.audit().await;
}

#[tokio::test]
async fn reconciliation_books_changes_and_repairs_gates_unasked() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 5).await;
    api.stock("b", 5).await;
    eventually(async || shop.redis.keys("*:gate:*").await.len() == 2).await;
    let gate = shop.redis.keys("*:gate:*:a").await.remove(0);
    shop.redis.run::<()>(&["SET", &gate, "999"]).await;
    shop.sql("UPDATE stock_levels SET on_hand = 9 WHERE sku = 'b'").await;

    eventually(async || shop.redis.run::<String>(&["GET", &gate]).await == "5").await;
    eventually(async || shop.number("SELECT MAX(on_hand) FROM stock_history").await == 9).await;
}

#[tokio::test]
async fn the_audit_reports_a_broken_ledger_and_never_rewrites_it() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    for sku in ["a", "b", "c"] {
        api.stock(sku, 5).await;
        api.hold(sku, sku, 1, 600).await.is(201);
    }
    assert_eq!(api.call("POST", "/v1/audits").await.is(200)["mismatches"], json!([]));
    shop.sql("DELETE FROM reservations WHERE id = 'a'; DELETE FROM stock_history WHERE sku = 'b' AND last_seq = 1").await;

    for _ in 0..2 {
        let report = api.post("/v1/audits", json!({"repair": true})).await.is(200);
        let found = report["mismatches"].as_array().unwrap().iter();
        let found: Vec<_> =
            found.map(|mismatch| json!([mismatch["kind"], mismatch["subject"]])).collect();
        assert_eq!(
            found,
            [
                json!(["stock_history", "`b` at `default`"]),
                json!(["stock_reservations", "`a` at `default`"])
            ]
        );
    }
    assert_eq!(shop.command(&["audit"]).output().await.unwrap().status.code(), Some(1));
    let watchful = shop.start_with([("STOCKADE_AUDIT_SECONDS", "1".into())]).await;
    eventually(async || watchful.metric("stockade_audit_mismatches_total").await >= 2.0).await;
}

#[tokio::test]
async fn small_samples_get_round_to_every_level_and_blame_only_the_broken_one() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    for sku in ["a", "b", "c", "d", "e"] {
        api.stock(sku, 5).await;
        api.hold(sku, sku, 1, 600).await.is(201);
    }
    api.cart(&[("a", 1), ("e", 2)]).key("both").await.is(201);
    api.step("both", "confirm").await.is(200);
    for lost in ["a", "e"] {
        shop.sql(&format!("UPDATE reservations SET status = IF(id = '{lost}', 'released', 'held') WHERE id != 'both'")).await;
        eventually(async || {
            let report = api.post("/v1/audits", json!({"sample": 2})).await.is(200);
            let blamed = report["mismatches"].as_array().unwrap();
            assert!(
                blamed.iter().all(|it| it["subject"] == format!("`{lost}` at `default`")),
                "{report}"
            );
            !blamed.is_empty()
        })
        .await;
    }
}
