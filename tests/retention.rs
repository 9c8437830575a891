//! What has grown old is pruned, and the books still add up.

use crate::support::*;

/// Moves all that has happened so far 300 days into the past.
async fn age(shop: &Shop) {
    let days = 300_i64 * 24 * 60 * 60 * 1000;
    let details = "CONVERT(details USING utf8mb4)";
    let earlier =
        |path| format!("'{path}', CAST(JSON_EXTRACT({details}, '{path}') AS SIGNED) - {days}");
    let [created, changed] = ["$[2]", "$[3].changed"].map(earlier);
    shop.sql(&format!(
        "BEGIN; UPDATE reservations SET details = JSON_REPLACE({details}, {created}, {changed}); \
         UPDATE user_reservations SET created_at_ms = created_at_ms - {days}; \
         UPDATE stock_receipts SET created_at_ms = created_at_ms - {days}; \
         UPDATE ledger_commits SET at_ms = at_ms - {days}; COMMIT"
    ))
    .await;
}

#[tokio::test]
async fn retention_counts_from_the_final_state_and_leaves_an_opening_balance() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 100).await;
    let restock = || api.post("/v1/stock/a/adjustments", json!({"delta": 5})).key("delivery");
    restock().await.is(200);
    let sell = |id: &str, status| {
        api.post(
            "/v1/reservations",
            json!({"id": id, "user": "ada", "status": status, "lines": lines(&[("a", 2)])}),
        )
    };
    for (id, status) in [
        ("old", "fulfilled"),
        ("returned", "fulfilled"),
        ("open", "confirmed"),
        ("shipped-late", "confirmed"),
    ] {
        sell(id, status).await.is(201);
    }
    api.with(&token("eve")).cart(&[("a", 1)]).key("k").await.is(201);
    let eves = api.get("/v1/reservations?user=eve").await.is(200)["items"][0]["id"].take();
    api.step(eves.as_str().unwrap(), "release").await.is(200);
    let mut kept_up = String::new();
    let old_cursor = api.events(&mut kept_up, 100).await[3]["cursor"].take();

    age(&shop).await;
    api.step("shipped-late", "fulfill").await.is(200);
    api.post(
        "/v1/reservations/returned/returns",
        json!({"lines": lines(&[("a", 1)]), "restock": true}),
    )
    .await
    .is(200);
    age(&shop).await;
    eventually(async || shop.number("SELECT COUNT(*) FROM ledger_commits").await == 2).await;

    api.get("/v1/reservations/old").await.is(404);
    for (table, rows) in
        [("reservations", 3), ("user_reservations", 3), ("buyers", 0), ("stock_receipts", 0)]
    {
        assert_eq!(shop.number(&format!("SELECT COUNT(*) FROM {table}")).await, rows, "{table}");
    }
    let history = api.get("/v1/stock/a/movements").await.is(200);
    let kinds: Vec<_> =
        history["items"].as_array().unwrap().iter().map(|movement| &movement["kind"]).collect();
    assert_eq!(kinds, ["returned", "fulfilled", "opening"]);
    let opening = &history["items"][2];
    assert_eq!(
        [&opening["seq"], &opening["on_hand_delta"], &opening["confirmed_delta"]],
        [8, 101, 4]
    );
    assert!(history["next_cursor"].is_null());

    api.get(&format!("/v1/events?cursor={}", old_cursor.as_str().unwrap()))
        .await
        .problem(410, "cursor_gone");
    assert_eq!(api.events(&mut kept_up, 100).await, api.events(&mut String::new(), 100).await);
    assert_eq!(api.events(&mut String::new(), 100).await.len(), 4);
    shop.audit().await;

    // An open reservation whose movements are folded away is still found by its retry in a crowd.
    api.put("/v1/stock/a", json!({"on_hand": 0, "force": true})).await.is(200);
    let replies = crowd(200, |n| {
        sell(&if n % 20 == 19 { "open".into() } else { n.to_string() }, "confirmed").into_future()
    })
    .await;
    assert_eq!(with_status(&replies, 201), 10);

    age(&shop).await;
    eventually(async || shop.number("SELECT COUNT(*) FROM reservations").await == 1).await;
    shop.audit().await;
}

#[tokio::test]
async fn reservations_that_expired_were_cancelled_or_were_barred_are_pruned_too() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 10).await;
    api.hold("expired", "a", 1, 1).await.is(201);
    api.hold("cancelled", "a", 1, 60).await.is(201);
    for (id, step) in [("cancelled", "confirm"), ("cancelled", "cancel"), ("barred", "release")] {
        api.step(id, step).await.is(200);
    }
    eventually(async || api.status("expired").await == "expired").await;

    age(&shop).await;
    age(&shop).await;
    eventually(async || shop.number("SELECT COUNT(*) FROM reservations").await == 0).await;
    shop.audit().await;
}
