//! Batch calls.

use crate::support::*;

fn statuses(results: &Value) -> Vec<&Value> {
    results["items"].as_array().unwrap().iter().map(|result| &result["status"]).collect()
}

#[tokio::test]
async fn each_stock_entry_has_its_result_and_a_repeat_changes_nothing() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("old", 3).await;
    let batch = json!({"items": [
        {"sku": "old", "delta": -5},
        {"sku": "new", "on_hand": 7, "force": true},
        {"sku": "old", "on_hand": 9},
        {"sku": "old", "on_hand": 1.5},
        {"sku": "old", "delta": 10, "reason": "delivery"},
        {"sku": "typo", "delta": 1},
        {"sku": "old", "delta": 1, "on_hand": 1},
        "old",
    ]});
    let first = api.post("/v1/batches/stock", batch.clone()).key("k").await.is(200);
    assert_eq!(statuses(&first), [409, 201, 409, 422, 200, 404, 422, 422]);
    assert_eq!(first["items"][2]["problem"]["code"], "stock_changed");
    assert_eq!(first["items"][3]["problem"]["field"], "on_hand");

    api.deduct("new", 2).await.is(201);
    let repeat = api.post("/v1/batches/stock", batch).key("k").await;
    assert!(repeat.replayed());
    assert_eq!(statuses(&repeat.body), statuses(&first));
    let other = json!({"items": [{"sku": "old", "delta": 1}]});
    api.post("/v1/batches/stock", other).key("k").await.problem(422, "idempotency_key_reused");
    assert_eq!([api.level("old").await[0], api.level("new").await[0]], [13, 5]);
    shop.audit().await;
}

#[tokio::test]
async fn a_batch_takes_a_thousand_entries_and_no_more() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    let level = |n| json!({"sku": format!("sku-{n}"), "on_hand": n});
    let product = |n| json!({"id": n, "name": "x".repeat(1000), "description": "y".repeat(500), "price_minor": 1, "currency": "EUR"});
    for (path, entry) in
        [("/v1/batches/stock", level as fn(i32) -> Value), ("/v1/batches/products", product)]
    {
        let batch = |size| json!({"items": Vec::from_iter((0..size).map(entry))});
        assert_eq!(api.post(path, batch(1001)).await.is(422)["field"], "items");
        assert_eq!(statuses(&api.post(path, batch(1000)).await.is(200)), [201; 1000]);
    }
    assert_eq!(api.level("sku-999").await[0], 999);
    shop.audit().await;
}

#[tokio::test]
async fn each_product_entry_has_its_result_and_the_cache_follows() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.put_product("mug", "Old").await.is(201);
    api.cached("mug").await;
    let product =
        |id: &str, name| json!({"id": id, "name": name, "price_minor": 1, "currency": "EUR"});
    let items = [
        product("mug", "Newer"),
        product("", "No id"),
        product("pot", ""),
        product("mug", "Newest"),
        json!({"name": "x"}),
    ];
    let results = api.post("/v1/batches/products", json!({"items": items})).await.is(200);
    assert_eq!(statuses(&results), [200, 422, 422, 200, 422]);
    assert_eq!(
        [1, 2, 4].map(|n| results["items"][n]["problem"]["field"].clone()),
        ["id", "name", "id"]
    );
    assert_eq!(api.name("mug").await, "Newest");
}
