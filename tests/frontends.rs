//! What a browser may do: shopper tokens, their caps, public reads and CORS.

use crate::support::*;

fn id(reservation: &Value) -> &str {
    reservation["id"].as_str().unwrap()
}

#[tokio::test]
async fn a_shopper_cannot_take_bar_replay_or_see_anyone_elses_reservation() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    let [ada, eve] = ["ada", "eve"].map(|user| api.with(&token(user)));
    api.stock("mug", 10).await;

    let hers = ada.hold("cart", "mug", 1, 60).await.is(201);
    assert_eq!(hers["user"], "ada");
    assert!(ada.hold("cart", "mug", 1, 60).await.replayed());
    for key in ["cart", id(&hers), "order-1"] {
        let own = eve.hold(key, "mug", 1, 60).await;
        assert!(!own.replayed() && ![key, id(&hers)].contains(&id(&own.is(201))));
    }
    ada.step(id(&hers), "release").key("k").await.is(200);
    for id in [id(&hers), "order-1"] {
        eve.get(&format!("/v1/reservations/{id}")).await.problem(404, "unknown_reservation");
        eve.step(id, "release").key("k").await.problem(404, "unknown_reservation");
    }
    api.hold("order-1", "mug", 1, 60).await.is(201);
    eve.step("order-1", "release").await.problem(404, "unknown_reservation");

    assert_eq!(ada.status(id(&hers)).await, "released");
    assert_eq!(ada.get("/v1/reservations").await.is(200)["items"].as_array().unwrap().len(), 1);
    eve.get("/v1/reservations?user=ada").await.problem(403, "forbidden");
    assert_eq!(api.level("mug").await, [10, 4, 0, 6]);
    shop.audit().await;
}

#[tokio::test]
async fn a_shoppers_fields_are_their_own() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    let minted = shop.command(&["token", "42"]).output().await.unwrap().stdout;
    let shopper = api.with(String::from_utf8(minted).unwrap().trim());
    api.stock("mug", 10).await;
    let reserve = |field: &str, value: Value| {
        shopper.post("/v1/reservations", json!({"lines": lines(&[("mug", 1)]), field: value}))
    };
    reserve("user", json!("ada")).await.problem(403, "forbidden");
    reserve("status", json!("confirmed")).await.problem(403, "forbidden");
    reserve("status", json!("fulfilled")).await.problem(403, "forbidden");
    assert_eq!(reserve("hold_seconds", json!(901)).await.is(422)["field"], "hold_seconds");
    assert_eq!(api.level("mug").await, [10, 0, 0, 10]);
    reserve("user", json!(42)).await.is(201);

    shopper.like("mug", "ada", true).await.problem(403, "forbidden");
    shopper.like("mug", "42", true).await.is(200);
    let by_number = api.with(&sign(&json!({"sub": 42, "exp": now_seconds() + 60}), TOKEN_SECRET));
    assert_eq!(by_number.get("/v1/likes/mug").await.is(200)["liked"], true);
}

#[tokio::test]
async fn without_a_key_only_availability_and_ones_own_likes_show() {
    let shop = Shop::new().await;
    let api = shop.start_with([("STOCKADE_PUBLIC_READS", "true".into())]).await;
    api.stock("mug-blue", 10).await;
    api.rules("mug-blue", json!({"limit_per_user": 5, "starts_at": "2020-01-01T01:00:00+01:00"}))
        .await;
    api.hold_for("ada", "mug-blue", 3).await.is(201);
    api.like("mug", "ada", true).await.is(200);
    let mug = json!({"name": "Mug", "price_minor": 1, "currency": "EUR", "skus": ["mug-blue", "mug-red"]});
    api.put("/v1/products/mug", mug).await.is(201);

    for (credential, refusal) in [(None, 401), (Some(token("eve")), 403)] {
        let get = |path| {
            credential.iter().fold(api.anonymous("GET", path), |call, token| call.bearer(token))
        };
        let shown = json!({"sku": "mug-blue", "location": "default", "available": 7});
        assert_eq!(get("/v1/stock/mug-blue").await.is(200), shown);
        assert_eq!(get("/v1/stock?sku=mug-blue").await.is(200)["items"][0], shown);
        assert_eq!(get("/v1/stock/mug-blue/locations").await.is(200)["items"][0], shown);
        for path in [
            "/v1/likes/mug?user=ada",
            "/v1/likes?item=mug&user=ada",
            "/v1/products/mug/page?user=ada",
        ] {
            get(path).await.is(refusal);
        }
        get("/v1/likes/mug?include=stored").await.is(403);

        let page = get("/v1/products/mug/page").await.is(200);
        let sale = json!({
            "sku": "mug-blue", "location": "default", "available": 7, "can_backorder": false,
            "limit_per_user": 5, "starts_at": "2020-01-01T00:00:00.000Z", "ends_at": null,
        });
        assert_eq!((&page["product"]["name"], &page["availability"][0]), (&json!("Mug"), &sale));
        assert_eq!(
            (&page["availability"][1]["available"], &page["likes"]["count"]),
            (&json!(0), &json!(1))
        );
        assert_eq!(page["likes"]["liked"], json!(credential.as_ref().map(|_| false)));
    }

    api.rules("mug-blue", json!({"backorder": 2})).await;
    let page = api.anonymous("GET", "/v1/products/mug/page").await.is(200);
    assert_eq!(page["availability"][0]["can_backorder"], true);
}

#[tokio::test]
async fn a_token_is_good_from_its_nbf_and_for_no_audience() {
    let shop = Shop::new().await;
    let (api, now) = (shop.start().await, now_seconds());
    for (claim, value, status) in
        [("nbf", json!(now - 60), 200), ("nbf", json!(now + 60), 401), ("aud", json!("mail"), 401)]
    {
        let token = sign(&json!({"sub": "ada", "exp": now + 600, claim: value}), TOKEN_SECRET);
        api.with(&token).get("/v1/likes/mug").await.is(status);
    }
}

#[tokio::test]
async fn a_shoppers_hold_is_no_longer_than_their_cap_by_default() {
    let shop = Shop::new().await;
    let api = shop.start_with([("STOCKADE_HOLD_SECONDS", "86400".into())]).await;
    api.stock("mug", 10).await;
    let hold = api.with(&token("ada")).cart(&[("mug", 1)]).await.is(201);
    let time = |field| chrono::DateTime::parse_from_rfc3339(hold[field].as_str().unwrap()).unwrap();
    assert_eq!((time("expires_at") - time("created_at")).num_seconds(), 900);
}

#[tokio::test]
async fn one_shopper_cannot_empty_the_shelf() {
    let shop = Shop::new().await;
    let instances = shop.start_two().await;
    let eve = instances.each_ref().map(|api| api.with(&token("eve")));
    crowd(8, async |n| instances[0].stock(&format!("sku-{n}"), 100).await).await;

    // Each instance has SKUs of its own, so no level's lock puts the two in order.
    let replies =
        crowd(64, |n| eve[n % 2].cart(&[(&format!("sku-{}", n % 8), 1)]).into_future()).await;
    assert_eq!((with_status(&replies, 201), with_status(&replies, 409)), (20, 44));
    eve[0].cart(&[("sku-0", 1)]).await.problem(409, "hold_limit_reached");
    let won: Vec<_> =
        replies.iter().filter(|reply| reply.status == 201).map(|reply| id(&reply.body)).collect();
    eve[1].step(won[0], "release").await.is(200);
    instances[0].step(won[1], "confirm").await.is(200);
    eve[0].cart(&[("sku-0", 3)]).await.problem(409, "hold_limit_reached");
    eve[0].cart(&[("sku-0", 2)]).await.is(201);
    shop.audit().await;
}

#[tokio::test]
async fn a_shopper_who_calls_too_often_is_slowed_alone() {
    let shop = Shop::new().await;
    let api = shop.start_with([("STOCKADE_SHOPPER_RATE", "1".into())]).await;
    let eve = api.with(&token("eve"));
    let replies = crowd(60, |_| eve.get("/v1/likes/mug").into_future()).await;
    assert!((5..40).contains(&with_status(&replies, 200)));
    let slowed = replies.into_iter().find(|reply| reply.status != 200).unwrap();
    assert_eq!(slowed.header("retry-after"), "1");
    slowed.problem(429, "rate_limited");
    api.with(&token("ada")).get("/v1/likes/mug").await.is(200);
}

#[tokio::test]
async fn without_a_secret_no_token_is_accepted() {
    let shop = Shop::new().await;
    let api = shop.start_with([("STOCKADE_TOKEN_SECRET", String::new())]).await;
    for secret in ["", TOKEN_SECRET] {
        let token = sign(&json!({"sub": "ada", "exp": now_seconds() + 60}), secret);
        api.with(&token).get("/v1/likes/mug").await.problem(401, "unauthorized");
    }
}

#[tokio::test]
async fn only_listed_origins_may_read_answers() {
    let shop = Shop::new().await;
    let origins = ("STOCKADE_CORS_ORIGINS", "https://Shop.example/, http://localhost:*".into());
    let (api, closed) = tokio::join!(shop.start_with([origins]), shop.start());
    let allowed = async |api: &Client, origin| {
        let preflight = api.anonymous("OPTIONS", "/v1/reservations").header("Origin", origin);
        let preflight = preflight.header("Access-Control-Request-Method", "POST");
        let preflight =
            preflight.header("Access-Control-Request-Headers", "authorization,idempotency-key");
        let replies =
            [preflight.await, api.anonymous("GET", "/v1/stock/a").header("Origin", origin).await];
        replies.map(|reply| reply.header("access-control-allow-origin") == origin)
    };
    for origin in ["https://shop.example", "http://localhost:5173", "http://localhost"] {
        assert_eq!(
            (allowed(&api, origin).await, allowed(&closed, origin).await),
            ([true; 2], [false; 2])
        );
    }
    for origin in
        ["http://shop.example", "https://shop.example.test", "http://localhost.example", "null"]
    {
        assert_eq!(allowed(&api, origin).await, [false; 2], "{origin}");
    }
    let reply = api.get("/v1/products/a").header("Origin", "https://shop.example").await;
    for header in ["etag", "cache-status", "retry-after", "idempotent-replayed", "x-request-id"] {
        assert!(reply.header("access-control-expose-headers").contains(header), "{header}");
    }
}
