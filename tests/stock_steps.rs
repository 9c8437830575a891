//! Steps on some of a reservation's lines, returns, amendments, and lists.

use crate::support::*;

async fn order(shop: &Shop) -> Instance {
    let api = shop.start().await;
    api.stock("a", 10).await;
    api.stock("b", 10).await;
    api.cart(&[("a", 4), ("b", 2)]).key("o").await.is(201);
    api
}

fn part(api: &Client, step: &str, of: &[(&str, i64)]) -> Call {
    api.post(&format!("/v1/reservations/o/{step}"), json!({"lines": lines(of)}))
}

#[tokio::test]
async fn confirming_some_lines_puts_the_rest_back_on_sale() {
    let shop = Shop::new().await;
    let api = order(&shop).await;
    let excess =
        part(&api, "confirm", &[("a", 5), ("c", 1)]).await.problem(409, "exceeds_reservation");
    assert_eq!([0, 1].map(|n| excess["lines"][n]["available"].clone()), [4, 0]);
    for _ in 0..2 {
        let paid = part(&api, "confirm", &[("a", 3)]).await.is(200);
        assert_eq!(paid["lines"], json!([{"sku": "a", "location": "default", "quantity": 3}]));
    }
    part(&api, "confirm", &[("b", 2)]).await.problem(409, "reservation_confirmed");
    assert_eq!([api.level("a").await, api.level("b").await], [[10, 0, 3, 7], [10, 0, 0, 10]]);
    shop.audit().await;
}

#[tokio::test]
async fn an_order_ships_and_is_cancelled_in_parts() {
    let shop = Shop::new().await;
    let api = order(&shop).await;
    api.step("o", "confirm").await.is(200);
    crowd(5, async |_| part(&api, "fulfill", &[("a", 1)]).key("parcel-1").await.is(200)).await;
    part(&api, "fulfill", &[("a", 2)]).key("parcel-1").await.problem(422, "idempotency_key_reused");
    assert_eq!(part(&api, "cancel", &[("b", 2)]).await.is(200)["status"], "confirmed");
    part(&api, "fulfill", &[("a", 1), ("b", 1)]).await.problem(409, "exceeds_reservation");
    assert_eq!([api.level("a").await, api.level("b").await], [[9, 0, 3, 6], [10, 0, 0, 10]]);

    for _ in 0..2 {
        let closed = api.step("o", "cancel").await.is(200);
        assert_eq!(closed["status"], "fulfilled");
        assert_eq!([&closed["lines"][0]["fulfilled"], &closed["lines"][0]["cancelled"]], [1, 3]);
    }
    part(&api, "fulfill", &[("b", 1)]).await.problem(409, "reservation_fulfilled");
    assert_eq!(api.level("a").await, [9, 0, 0, 9]);
    shop.audit().await;
}

#[tokio::test]
async fn no_more_comes_back_than_was_shipped() {
    let shop = Shop::new().await;
    let api = order(&shop).await;
    let take_back = |sku, restock| {
        api.post(
            "/v1/reservations/o/returns",
            json!({"lines": lines(&[(sku, 1)]), "restock": restock}),
        )
    };
    take_back("a", true).await.problem(409, "reservation_held");
    api.step("o", "confirm").await.is(200);
    part(&api, "cancel", &[("a", 1)]).await.is(200);
    take_back("a", true).await.problem(409, "exceeds_reservation");
    api.step("o", "fulfill").await.is(200);
    api.step("o", "cancel").await.problem(409, "reservation_fulfilled");

    assert_eq!(with_status(&crowd(10, |_| take_back("a", true).into_future()).await, 200), 3);
    assert_eq!(take_back("b", false).await.is(200)["lines"][1]["returned"], 1);
    assert_eq!([api.level("a").await, api.level("b").await], [[10, 0, 0, 10], [8, 0, 0, 8]]);
    shop.audit().await;
}

#[tokio::test]
async fn a_hold_changes_whole_or_not_at_all() {
    let shop = Shop::new().await;
    let api = order(&shop).await;
    api.stock("c", 1).await;
    let short =
        part(&api, "amend", &[("a", 11), ("c", 1)]).await.problem(409, "insufficient_stock");
    assert_eq!(short["lines"][0]["available"], 10);
    part(&api, "amend", &[("typo", 1)]).await.problem(404, "unknown_sku");
    assert_eq!(
        [api.level("a").await[1], api.level("b").await[1], api.level("c").await[1]],
        [4, 2, 0]
    );

    part(&api, "amend", &[("a", 10), ("c", 1)]).await.is(200);
    assert_eq!(
        [api.level("a").await[1], api.level("b").await[1], api.level("c").await[1]],
        [10, 0, 1]
    );
    assert!(api.cart(&[("a", 4), ("b", 2)]).key("o").await.replayed());
    api.step("o", "release").await.is(200);
    part(&api, "amend", &[("a", 1)]).await.problem(409, "reservation_released");
    shop.audit().await;
}

/// One field of every item, from all the pages of a list.
async fn paged(api: &Client, path: &str, field: &str) -> Vec<Value> {
    let (mut all, mut cursor) = (Vec::new(), json!(""));
    while let Some(at) = cursor.as_str() {
        let mut page = api.get(&format!("{path}limit=2&cursor={at}")).await.is(200);
        all.extend(page["items"].as_array().unwrap().iter().map(|item| item[field].clone()));
        cursor = page["next_cursor"].take();
    }
    all
}

#[tokio::test]
async fn lists_have_every_item_once() {
    let shop = Shop::new().await;
    let api = order(&shop).await;
    for location in ["z%20z", "berlin", "Berlin"] {
        api.stock(&format!("a?location={location}"), 1).await;
    }
    assert_eq!(
        paged(&api, "/v1/stock/a/locations?", "location").await,
        ["Berlin", "berlin", "default", "z z"]
    );
    api.get("/v1/stock/typo/locations").await.problem(404, "unknown_sku");

    // Under a limit, the user's own row lists the first of them.
    api.stock("c", 99).await;
    api.rules("c", json!({"limit_per_user": 99})).await;
    crowd(25, async |n| {
        api.hold_for("ada", if n < 5 { "b" } else { "c" }, 1)
            .key(&format!("k {n:02}"))
            .await
            .is(201)
    })
    .await;
    api.hold_for("ADA", "b", 1).await.is(201);
    api.hold_for("ada", "b", 1).key("z").await.is(201);
    let mut ids = paged(&api, "/v1/reservations?user=ada&", "id").await;
    assert_eq!(ids.remove(0), "z");
    ids.sort_by_key(Value::to_string);
    assert_eq!(ids, Vec::from_iter((0..25).map(|n| format!("k {n:02}"))));
}

#[tokio::test]
async fn a_sold_out_crowd_costs_no_key_lookups_and_winners_still_find_their_sales() {
    let shop = Shop::new().await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let (api, other) = tokio::join!(shop.start_with([through_proxy, no_binlog()]), shop.start());
    api.stock("gone", 0).await;
    let hex_of_loser = "6c6f736572";
    for round in 0..3 {
        // Sold on another instance, after this one has learnt who the winners were.
        other.post("/v1/stock/gone/adjustments", json!({"delta": 1})).await.is(200);
        other.deduct("gone", 1).key(&format!("winner-{round}")).await.is(201);
        eventually(async || {
            let mut lookup = proxy.trap(hex_of_loser, Fate::HoldReply);
            let mut pause = proxy.trap("stock_levels", Fate::HoldRequest);
            let key = |n| if n == 20 { format!("winner-{round}") } else { format!("loser-{n}") };
            let first = api.deduct("gone", 1).spawn();
            pause.sprung().await;
            let calls: Vec<_> =
                (0..40).map(|n| api.deduct("gone", 1).key(&key(n)).spawn()).collect();
            api.get("/healthz").await.is(200);
            drop(pause);
            let looked_up =
                tokio::time::timeout(std::time::Duration::from_millis(300), lookup.sprung())
                    .await
                    .is_ok();
            drop(lookup);
            first.await.unwrap().unwrap().is(409);
            for (n, call) in calls.into_iter().enumerate() {
                call.await.unwrap().unwrap().is(if n == 20 { 201 } else { 409 });
            }
            !looked_up
        })
        .await;
    }
}
