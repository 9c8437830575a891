//! The life of a reservation, and its key.

use crate::support::*;

const MAKE_OVERDUE: &str =
    "UPDATE reservations SET details = JSON_SET(CONVERT(details USING utf8mb4), '$[3].until', 1)";

#[tokio::test]
async fn each_step_moves_the_level_once() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 10).await;
    for id in ["sold", "dropped", "refunded"] {
        api.hold(id, "a", 2, 60).await.is(201);
    }
    for (id, step, status, level) in [
        ("sold", "confirm", "confirmed", [10, 4, 2, 4]),
        ("sold", "fulfill", "fulfilled", [8, 4, 0, 4]),
        ("sold", "confirm", "fulfilled", [8, 4, 0, 4]),
        ("dropped", "release", "released", [8, 2, 0, 6]),
        ("refunded", "confirm", "confirmed", [8, 0, 2, 6]),
        ("refunded", "cancel", "cancelled", [8, 0, 0, 8]),
    ] {
        for _twice in 0..2 {
            assert_eq!(api.step(id, step).await.is(200)["status"], status);
            assert_eq!(api.level("a").await, level, "{id} {step}");
        }
    }
    shop.audit().await;
}

#[tokio::test]
async fn a_forbidden_step_changes_nothing() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 10).await;
    for id in ["held", "confirmed", "released"] {
        api.hold(id, "a", 1, 60).await.is(201);
    }
    api.step("confirmed", "confirm").await.is(200);
    api.step("released", "release").await.is(200);

    for (id, step) in
        [("confirmed", "release"), ("released", "confirm"), ("held", "fulfill"), ("held", "cancel")]
    {
        api.step(id, step).await.problem(409, &format!("reservation_{id}"));
    }
    api.step("nobody", "confirm").await.problem(404, "unknown_reservation");
    api.get("/v1/reservations/nobody").await.problem(404, "unknown_reservation");
    assert_eq!(api.level("a").await, [10, 1, 1, 8]);
}

#[tokio::test]
async fn a_cart_is_taken_whole_or_not_at_all() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    for sku in ["a", "b", "c"] {
        api.stock(sku, 1).await;
    }
    let refused = api.cart(&[("a", 1), ("b", 1), ("c", 5), ("a", 1)]).key("k").await;
    assert_eq!(
        refused.problem(409, "insufficient_stock")["lines"],
        json!([
            {"sku": "a", "location": "default", "requested": 2, "available": 1},
            {"sku": "c", "location": "default", "requested": 5, "available": 1},
        ])
    );
    api.cart(&[("a", 1), ("nope", 1)]).key("k").await.problem(404, "unknown_sku");

    // A refusal isn't remembered, and took nothing.
    assert_eq!(api.cart(&[("a", 1), ("b", 1), ("c", 1)]).key("k").await.is(201)["id"], "k");
    shop.audit().await;
}

#[tokio::test]
async fn a_retry_finds_its_reservation_after_the_sku_sold_out() {
    let shop = Shop::new().await;
    let [one, two] = shop.start_two().await;
    one.stock("a", 1).await;
    let first = one.deduct("a", 1).key("\"last\"").await.is(201);
    two.deduct("a", 1).key("other").await.problem(409, "insufficient_stock");

    let retry = two.deduct("a", 1).key("last").await;
    assert!(retry.replayed());
    assert_eq!(retry.is(201), first);

    // The same again when the gate lets the retry through to the ledger.
    let gate = shop.redis.keys("*:gate:*").await.remove(0);
    shop.redis.run::<()>(&["SET", &gate, "5"]).await;
    assert_eq!(one.deduct("a", 1).key("last").await.is(201), first);

    two.deduct("a", 2).key("last").await.problem(422, "idempotency_key_reused");
    two.cart(&[("a", 1)]).key("last").await.problem(422, "idempotency_key_reused");
}

#[tokio::test]
async fn one_order_number_serves_as_the_key_of_every_step() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 5).await;
    api.cart(&[("a", 1)]).key("7").await.is(201);
    let extend =
        |seconds| api.post("/v1/reservations/7/extend", json!({"hold_seconds": seconds})).key("7");
    let extended = extend(5000).await.is(200);
    assert_eq!(extend(5000).await.is(200), extended);
    extend(9).await.problem(422, "idempotency_key_reused");

    for step in ["confirm", "cancel"] {
        assert!(!api.step("7", step).key("7").await.replayed());
        assert!(api.step("7", step).key("7").await.replayed());
    }
    api.cart(&[("a", 1)]).key("7").await.problem(409, "reservation_cancelled");
}

#[tokio::test]
async fn a_release_that_overtakes_its_reserve_strands_nothing() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 1).await;
    assert_eq!(api.step("early", "release").await.is(200)["status"], "released");
    api.hold("early", "a", 1, 60).await.problem(409, "reservation_released");
    assert_eq!(api.level("a").await, [1, 0, 0, 1]);
}

#[tokio::test]
async fn a_late_payment_reacquires_only_what_is_there() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 3).await;
    api.hold("extended", "a", 1, 2).await.is(201);
    api.post("/v1/reservations/extended/extend", json!({"hold_seconds": 600})).await.is(200);
    api.hold("lucky", "a", 1, 2).await.is(201);
    api.hold("unlucky", "a", 1, 2).await.is(201);
    eventually(async || api.level("a").await == [3, 1, 0, 2]).await;
    assert_eq!(api.status("extended").await, "held");

    api.step("lucky", "confirm").await.problem(409, "reservation_expired");
    assert_eq!(api.step("lucky", "release").await.is(200)["status"], "expired");
    api.deduct("a", 1).await.is(201);
    let reacquire = |id| api.step(id, "confirm").body(r#"{"reacquire": true}"#);
    assert_eq!(reacquire("lucky").await.is(200)["status"], "confirmed");
    reacquire("unlucky").await.problem(409, "insufficient_stock");
    assert_eq!(api.level("a").await, [2, 1, 1, 0]);
    eventually(async || shop.number("SELECT COUNT(*) FROM hold_deadlines").await == 1).await;
    shop.audit().await;
}

#[tokio::test]
async fn a_confirm_past_the_deadline_fails_before_any_sweep() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 1).await;
    api.hold("late", "a", 1, 600).await.is(201);
    // The sweep goes by its own index, which still says ten minutes.
    shop.sql(MAKE_OVERDUE).await;
    api.step("late", "confirm").await.problem(409, "reservation_expired");
    assert_eq!(api.status("late").await, "expired");
    assert_eq!(api.level("a").await, [1, 0, 0, 1]);
}

#[tokio::test]
async fn a_cart_may_have_two_thousand_lines() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    let skus: Vec<_> = (0..2001).map(|n| format!("sku-{n}")).collect();
    let rows: Vec<_> = skus.iter().map(|sku| format!("('{sku}', 1)")).collect();
    shop.sql(&format!("INSERT INTO stock_levels (sku, on_hand) VALUES {}", rows.join(","))).await;
    let lines: Vec<_> = skus.iter().map(|sku| (sku.as_str(), 1)).collect();

    assert_eq!(api.cart(&lines).await.problem(422, "invalid_request")["field"], "lines");
    api.cart(&lines[1..]).key("big").await.is(201);
    api.step("big", "confirm").await.is(200);
    assert_eq!(shop.number("SELECT SUM(confirmed) FROM stock_levels").await, 2000);
    shop.audit().await;
}

#[tokio::test]
async fn large_carts_that_fall_due_together_all_expire() {
    let mut mysql = MySqlServer::start().await;
    mysql.restart(&["--max-allowed-packet=4M"]).await;
    let shop = Shop::on(mysql.url()).await;
    let mut api = shop.start().await;
    let skus: Vec<_> = (0..500).map(|n| format!("{n:0100}")).collect();
    crowd(skus.len(), |n| api.stock(&skus[n], 100)).await;
    let lines: Vec<_> = skus.iter().map(|sku| (sku.as_str(), 1)).collect();
    for _ in 0..40 {
        api.cart(&lines).await.is(201);
    }
    api.kill().await;

    shop.sql(&format!("{MAKE_OVERDUE}; UPDATE hold_deadlines SET due_at_ms = 1")).await;
    let _api = shop.start().await;
    eventually(async || shop.number("SELECT SUM(held) FROM stock_levels").await == 0).await;
}
