//! What every route has in common: input, errors, metrics and logs.

use crate::support::*;

#[tokio::test]
async fn bad_input_is_refused_by_field_and_changes_nothing() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 10).await;
    api.hold("h", "a", 1, 600).await.is(201);

    let (deduct, reserve) = ("POST /v1/stock/a/deductions", "POST /v1/reservations");
    let most = r#"{"sku": "a", "quantity": 9007199254740991}"#;
    let overflow = format!(r#"{{"lines": [{most}, {most}]}}"#);
    let long_id = format!(r#"{{"quantity": 1, "id": "{}"}}"#, "é".repeat(65));
    let many = format!("GET /v1/stock?{}", "sku=a&".repeat(101));
    for (call, body, field) in [
        (deduct, r#"{"quantity": -5}"#, "quantity"),
        (deduct, r#"{"quantity": 0}"#, "quantity"),
        (deduct, r#"{"quantity": 1.5}"#, "quantity"),
        (deduct, r#"{"quantity": "1"}"#, "quantity"),
        (deduct, r#"{"quantity": 9007199254740992}"#, "quantity"),
        (deduct, r#"{"quantity": 1, "quantity": 2}"#, "quantity"),
        (deduct, "", "quantity"),
        (deduct, "[1, null, null]", "body"),
        (deduct, r#"{"quantity": 1, "colour": "red"}"#, "colour"),
        (deduct, r#"{"quantity": 1, "user": " ada"}"#, "user"),
        (deduct, r#"{"quantity": 1, "user": 9007199254740993}"#, "user"),
        (deduct, r#"{"quantity": 1, "id": ".."}"#, "id"),
        (deduct, &long_id, "id"),
        (reserve, r#"{"lines": []}"#, "lines"),
        (reserve, &overflow, "lines"),
        (reserve, r#"{"lines": [{"sku": "a", "quantity": 1}, {"sku": "a"}]}"#, "lines[1].quantity"),
        (reserve, r#"{"lines": [{"sku": "a\n", "quantity": 1}]}"#, "lines[0].sku"),
        (reserve, r#"{"lines": [{"sku": "a", "quantity": 1}], "hold_seconds": 0}"#, "hold_seconds"),
        (reserve, r#"{"lines": [{"sku": "a", "quantity": 1}], "status": "expired"}"#, "status"),
        ("POST /v1/reservations/h/release", r#"{"force": true}"#, "force"),
        ("POST /v1/stock/a/deductions?locaton=york", r#"{"quantity": 1}"#, "locaton"),
        ("PUT /v1/stock/a", r#"{"on_hand": -1, "force": true}"#, "on_hand"),
        ("PUT /v1/stock/a", r#"{"on_hand": 1, "force": true, "location": "york"}"#, "location"),
        ("GET /v1/stock/a%00", "", "sku"),
        ("GET /v1/stock/a/movements?cursor=x", "", "cursor"),
        (&many, "", "sku"),
    ] {
        let (method, path) = call.split_once(' ').unwrap();
        let problem =
            api.call(method, path).body(body.to_owned()).await.problem(422, "invalid_request");
        assert_eq!(problem["field"], field, "{call} {body}");
    }
    api.step("h", "release").body("{oops").await.problem(400, "unreadable_request");
    api.get("/v1/stock/%FF").await.problem(400, "unreadable_request");
    api.deduct("a", 1).key("").await.problem(422, "invalid_request");
    api.deduct("a", 1).body(" ".repeat((1 << 20) + 1)).await.problem(413, "body_too_large");
    api.get("/v1/nothing").await.problem(404, "not_found");
    let wrong_method = api.call("DELETE", "/v1/stock/a").await;
    assert_eq!(wrong_method.header("allow"), "GET, PUT");
    wrong_method.problem(405, "method_not_allowed");
    assert_eq!(api.level("a").await, [10, 1, 0, 9]);
}

#[tokio::test]
async fn a_body_is_json_however_it_was_sent_or_saved() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("42", 10).await;
    let body = "\u{feff}{\r\n\"lines\": [{\"sku\": 42, \"quantity\": 2.0}], \"id\": 7}\r\n";
    let reply =
        api.call("POST", "/v1/reservations").header("Content-Type", "text/html").body(body).await;
    let reservation = reply.is(201);
    assert_eq!(reservation["lines"], json!([{"sku": "42", "location": "default", "quantity": 2}]));
    assert_eq!(reservation["id"], "7");
    let time = |field: &str| {
        chrono::DateTime::parse_from_rfc3339(reservation[field].as_str().unwrap()).unwrap()
    };
    assert_eq!((time("expires_at") - time("created_at")).num_minutes(), 15);
}

#[tokio::test]
async fn metrics_name_routes_and_logs_name_requests_but_neither_a_secret() {
    let shop = Shop::new().await;
    let api = shop.start_with([("STOCKADE_LOG", "debug".into())]).await;
    api.stock("rare-sku", 1).await;
    let reply = api.deduct("rare-sku", 1).header("X-Request-Id", "trace-1").await;
    assert_eq!(reply.header("x-request-id"), "trace-1");
    let generated = api.call("BREW", "/v1/stock/rare-sku").await.header("x-request-id").to_owned();
    api.get("/rare-path").await.is(404);
    // A redirect takes any method.
    api.anonymous("BREW", "/docs").await;

    let sales = r#"stockade_http_request_duration_seconds_count{method="POST",route="/v1/stock/{sku}/deductions",status="201"}"#;
    assert_eq!(api.metric(sales).await, 1.0);
    let metrics = api.anonymous("GET", "/metrics").bearer(READ_KEY).await.is(200).to_string();
    assert!(!metrics.contains("rare-") && !metrics.contains("BREW"));

    eventually(async || {
        ["trace-1", &generated]
            .iter()
            .all(|id| api.log().contains(&format!(r#""request_id":"{id}""#)))
    })
    .await;
    let url = shop.database_url();
    let password = url.split([':', '@']).nth(2).unwrap();
    assert!([KEY, READ_KEY, password].iter().all(|secret| !api.log().contains(secret)));
}

#[tokio::test]
async fn deployments_that_share_a_redis_keep_apart() {
    let (shop, other) = (Shop::new().await, Shop::new().await);
    let same_redis = ("STOCKADE_REDIS_URL", shop.redis.url());
    for api in [shop.start().await, other.start_with([same_redis]).await] {
        let gates = shop.redis.keys("*:gate:*").await.len();
        api.stock("a", 1).await;
        eventually(async || shop.redis.keys("*:gate:*").await.len() == gates + 1).await;
    }
}
