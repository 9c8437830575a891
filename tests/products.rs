//! Products and their cache while everything works.

use crate::support::*;

#[tokio::test]
async fn a_product_is_created_edited_and_deleted() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    let path = "/v1/products/a%2Fb%20%E5%95%86";
    api.get(path).await.problem(404, "unknown_product");
    let draft = json!({"name": "<b>'茶'</b> 🍵", "description": "\\ \"", "price_minor": 0, "currency": "JPY", "skus": [7], "attributes": {"a": 1, "b": {"c": 0.1}}});
    let created = api.put(path, draft).await.is(201);
    assert_eq!(
        [&created["id"], &created["skus"], &created["version"]],
        [&json!("a/b 商"), &json!(["7"]), &json!(1)]
    );
    assert_eq!(api.get(path).await.is(200), created);
    assert_eq!(api.put(path, created.clone()).await.is(200)["version"], 2);

    let patch = |patch: Value| api.call("PATCH", path).body(patch.to_string());
    let patched =
        patch(json!({"description": null, "attributes": {"a": null, "d": 2}})).await.is(200);
    assert_eq!(patched["attributes"], json!({"b": {"c": 0.1}, "d": 2}));
    assert!(patched.get("description").is_none() && patched["name"] == created["name"]);
    let deep = (0..21).fold(json!(1), |inner, _| json!({"x": inner}));
    for (field, value) in [
        ("name", json!(null)),
        ("currency", json!("eur")),
        ("price_minor", json!(-1)),
        ("colour", json!(1)),
        ("descripton", json!(null)),
        ("attributes", deep),
    ] {
        assert_eq!(
            patch(json!({field: value})).await.problem(422, "invalid_request")["field"],
            field
        );
    }
    assert_eq!(api.get(path).await.is(200), patched);

    api.call("DELETE", path).await.is(204);
    api.get(path).await.problem(404, "unknown_product");
    patch(json!({})).await.problem(404, "unknown_product");
    shop.audit().await;
}

#[tokio::test]
async fn each_layer_answers_in_turn_and_says_so() {
    let shop = Shop::new().await;
    let (one, two) = (shop.start_with([no_binlog()]).await, shop.start_with([no_binlog()]).await);
    shop.sql("INSERT INTO products (id, name) VALUES ('a', 'A')").await;
    for id in ["a", "A"] {
        let mut layers = Vec::new();
        for api in [&one, &one, &two, &two] {
            layers.push(api.product(id).await.layer().to_owned());
        }
        assert_eq!(
            layers,
            ["fwd=miss", "hit; detail=memory", "hit; detail=redis", "hit; detail=memory"]
        );
    }
    let ttl = async |id| {
        shop.redis.run::<i64>(&["TTL", &shop.redis.keys(&format!("*:product:{id}")).await[0]]).await
    };
    assert!((260..=300).contains(&ttl("a").await) && (1..=10).contains(&ttl("A").await));
    assert_eq!(two.metric(r#"stockade_product_reads_total{layer="redis"}"#).await, 2.0);

    // Cached absence ends with the product's creation, on every instance.
    one.put_product("A", "new").await.is(201);
    assert_eq!(one.name("A").await, "new");
    eventually(async || two.name("A").await == "new").await;
}

#[tokio::test]
async fn products_that_are_loaded_together_do_not_expire_together() {
    let shop = Shop::new().await;
    let api = shop.start_with([no_binlog()]).await;
    let rows: Vec<_> = (0..50).map(|n| format!("('{n}', 'x')")).collect();
    shop.sql(&format!("INSERT INTO products (id, name) VALUES {}", rows.join(","))).await;
    crowd(50, async |n| api.cached(&n.to_string()).await).await;
    let keys = shop.redis.keys("*:product:*").await;
    let ttls = crowd(50, async |n| shop.redis.run::<i64>(&["TTL", &keys[n]]).await).await;
    assert!(ttls.iter().max().unwrap() - ttls.iter().min().unwrap() >= 15, "{ttls:?}");
}

#[tokio::test]
async fn tags_follow_the_content_and_guard_writes() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    let first =
        api.put_product("a", "one").header("If-None-Match", "*").await.header("etag").to_owned();
    api.put_product("a", "two")
        .header("If-None-Match", "*")
        .await
        .problem(412, "precondition_failed");
    api.product("a").header("If-None-Match", &format!("\"x\", W/{first}")).await.is(304);

    let racers = crowd(10, |n| {
        api.put_product("a", &n.to_string()).header("If-Match", &first).into_future()
    })
    .await;
    assert_eq!([with_status(&racers, 200), with_status(&racers, 412)], [1, 9]);
    api.call("DELETE", "/v1/products/a").header("If-Match", &first).await.is(412);

    api.call("DELETE", "/v1/products/a").await.is(204);
    assert_eq!(api.put_product("a", "one").await.is(201)["version"], 1);
    assert_eq!(api.cached("a").await, "one");
    let tag = api.product("a").header("If-None-Match", &first).await;
    assert_eq!(tag.status, 200);

    shop.sql("UPDATE products SET name = 'in SQL', updated_at = updated_at").await;
    eventually(async || {
        api.product("a").header("If-None-Match", tag.header("etag")).await.status == 200
    })
    .await;
}

/// An escaped id never takes the shortcut around actix's router.
#[tokio::test]
async fn a_read_is_the_same_with_its_id_escaped() {
    let shop = Shop::new().await;
    let origin = "https://shop.example";
    // Each worker lists the exposed headers in an order of its own.
    let settings =
        [("STOCKADE_CORS_ORIGINS", origin), ("STOCKADE_WORKERS", "1"), ("STOCKADE_LOG", "debug")];
    let api = shop.start_with(settings.map(|(name, value)| (name, value.into()))).await;
    let tag = api.put_product("a+b", "one").await.header("etag").to_owned();
    let (key, long) = (format!("Bearer {KEY}"), "x".repeat(200));
    let cases = [
        (200, "+b", &*key, ("Origin", origin)),
        (304, "+b", &key, ("If-None-Match", &tag)),
        (412, "+b", &key, ("If-Match", "\"other\"")),
        (401, "+b", "Bearer unknown", ("Origin", origin)),
        (404, "", &key, ("Origin", origin)),
        (422, "+b?colour=red", &key, ("Origin", origin)),
        (422, &long, &key, ("Origin", origin)),
    ];
    for (status, rest, credential, (name, value)) in cases {
        let read = async |first| {
            let call = api.anonymous("GET", &format!("/v1/products/{first}{rest}"));
            let call = call.header("Authorization", credential).header("X-Request-Id", "1");
            let Reply { status, mut headers, body } = call.header(name, value).await;
            headers.remove("date");
            (status, headers.remove("cache-status").is_some(), headers, body)
        };
        let plain = read("a").await;
        assert_eq!(plain.0, status, "{plain:?}");
        assert_eq!(plain, read("%61").await);
    }
    let reads =
        r#"stockade_http_request_duration_seconds_count{method="GET",route="/v1/products/{id}""#;
    assert_eq!(api.metric(reads).await, 2.0 * cases.len() as f64);
    eventually(async || api.log().matches(r#""code":"unauthorized""#).count() == 2).await;
}

#[tokio::test]
async fn products_are_read_in_batches_and_pages() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    let ids: Vec<_> = (0..25).map(|n| format!("é&{n:02}")).collect();
    assert_eq!(
        with_status(&crowd(25, |n| api.put_product(&ids[n], "x").into_future()).await, 201),
        25
    );

    let list = api.get("/v1/products?id=%C3%A9%2609&id=none&id=%C3%A9%2601").await.is(200);
    assert_eq!(
        [&list["items"][0]["id"], &list["items"][1]["id"], &list["missing"][0]],
        ["é&09", "é&01", "none"]
    );

    let (mut seen, mut cursor) = (Vec::new(), json!(""));
    while let Some(after) = cursor.as_str() {
        let mut page = api.get(&format!("/v1/products?limit=5&cursor={after}")).await.is(200);
        seen.extend(page["items"].as_array().unwrap().iter().map(|product| product["id"].clone()));
        cursor = page["next_cursor"].take();
    }
    assert_eq!(seen, ids);
}

#[tokio::test]
async fn a_crowd_on_a_cold_product_costs_one_query() {
    let shop = Shop::new().await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let apis = [
        shop.start_with([through_proxy.clone(), no_binlog()]).await,
        shop.start_with([through_proxy, no_binlog()]).await,
    ];
    shop.sql("INSERT INTO products (id, name) VALUES ('cold', 'x')").await;
    for (id, status, load_ms) in [("cold", 200, 2_000), ("absent", 404, 0)] {
        let mut load = proxy.trap("FROM products FORCE", Fate::HoldReply);
        let first = apis[0].product(id).spawn();
        load.sprung().await;
        let others: Vec<_> = (0..40).map(|n| apis[n % 2].product(id).spawn()).collect();
        // Both instances have looked in Redis by the time that they answer a later read.
        crowd(2, |n| apis[n].product("other").into_future()).await;
        // The first load is slower than a lease lasts.
        tokio::time::sleep(std::time::Duration::from_millis(load_ms)).await;
        drop(load);
        assert_eq!(first.await.unwrap().unwrap().layer(), "fwd=miss");
        for reply in others {
            let reply = reply.await.unwrap().unwrap();
            assert!(
                reply.status == status && !["fwd=miss", "fwd=bypass"].contains(&reply.layer()),
                "{reply:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_locked_product_delays_only_its_own_writes() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.put_product("locked", "old").await.is(201);
    let admin = shop.sql("BEGIN; SELECT * FROM products WHERE id = 'locked' FOR UPDATE").await;
    let waiting = api.put_product("locked", "new").spawn();
    assert_eq!(
        with_status(&crowd(10, |n| api.put_product(&n.to_string(), "x").into_future()).await, 201),
        10
    );
    assert!(!waiting.is_finished());
    drop(admin);
    waiting.await.unwrap().unwrap().is(200);
}

#[tokio::test]
async fn the_in_process_copy_keeps_its_bound() {
    let shop = Shop::new().await;
    let api = shop.start_with([no_binlog(), ("STOCKADE_PRODUCT_MEMORY_MB", "1".into())]).await;
    let rows: Vec<_> = (0..300).map(|n| format!("('{n}', 'x', REPEAT('x', 10000))")).collect();
    shop.sql(&format!("INSERT INTO products (id, name, description) VALUES {}", rows.join(",")))
        .await;
    for round in 0..2 {
        let replies = crowd(300, |n| api.product(&n.to_string()).into_future()).await;
        let copies = replies.iter().filter(|reply| reply.layer() == "hit; detail=memory").count();
        assert!(copies <= 100 * round && with_status(&replies, 200) == 300, "{copies}");
    }
}

#[tokio::test]
async fn the_audit_finds_and_repairs_a_stale_entry() {
    let shop = Shop::new().await;
    let api = shop.start_with([no_binlog(), ("STOCKADE_AUDIT_SECONDS", "0".into())]).await;
    shop.sql("INSERT INTO products (id, name) VALUES ('a', 'old'), ('b', 'old')").await;
    crowd(2, |n| api.cached(["a", "b"][n])).await;
    shop.sql("UPDATE products SET name = 'new' WHERE id = 'a'").await;

    assert_eq!(shop.command(&["audit"]).output().await.unwrap().status.code(), Some(1));
    let report = api.call("POST", "/v1/audits").await.is(200);
    assert_eq!([&report["checked"], &report["mismatch_count"]], [2, 2], "in Redis and in memory");
    assert_eq!([&report["mismatches"][0]["subject"], &api.name("a").await], ["product `a`", "old"]);

    let watchful = shop.start_with([no_binlog(), ("STOCKADE_AUDIT_SECONDS", "1".into())]).await;
    eventually(async || api.name("a").await == "new").await;
    eventually(async || watchful.metric("stockade_audit_mismatches_total").await > 0.0).await;
}

#[tokio::test]
async fn a_sample_starts_with_what_was_written_lately() {
    let shop = Shop::new().await;
    let delay = ("STOCKADE_DELETE_DELAY_MS", "60000".into());
    let api = shop.start_with([no_binlog(), delay]).await;
    crowd(300, |n| api.product(&n.to_string()).into_future()).await;
    api.put_product("a", "written").await.is(201);
    eventually(async || api.metric("stockade_product_pushes_total").await >= 2.0).await;
    api.cached("a").await;
    shop.sql("UPDATE products SET name = 'in SQL'").await;
    let report = api.post("/v1/audits", json!({"sample": 1})).await.is(200);
    assert_eq!(report["mismatches"][0]["subject"], "product `a`");
}

#[tokio::test]
async fn an_audit_says_how_many_products_it_could_not_compare() {
    let shop = Shop::standalone().await;
    let (proxy, through_proxy) = shop.redis_proxy().await;
    let api = shop.start_with([no_binlog(), through_proxy]).await;
    shop.sql("INSERT INTO products (id, name) VALUES ('a', 'x'), ('b', 'x')").await;
    proxy.cut(true);
    for (sample, missed) in [(json!(null), 2), (json!(1), 1), (json!(100), 2)] {
        let report = api.post("/v1/audits", json!({"sample": sample})).await.is(200);
        assert_eq!([&report["checked"], &report["not_compared"]], [missed, missed]);
    }
}

#[tokio::test]
async fn a_write_between_the_audits_two_reads_raises_no_alarm() {
    let shop = Shop::new().await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let api = shop.start_with([no_binlog(), through_proxy]).await;
    shop.sql("INSERT INTO products (id, name) VALUES ('a', 'old')").await;
    api.cached("a").await;
    let mut second_read = proxy.trap("FROM products FORCE", Fate::HoldRequest);
    let audit = api.call("POST", "/v1/audits").spawn();
    second_read.sprung().await;
    api.put_product("a", "new").await.is(200);
    drop(second_read);
    assert_eq!(audit.await.unwrap().unwrap().is(200)["mismatches"], json!([]));
}

#[tokio::test]
async fn the_ttl_removes_a_stale_entry_and_a_refresh_never_lowers_the_version() {
    let shop = Shop::new().await;
    let settings = [
        no_binlog(),
        ("STOCKADE_AUDIT_SECONDS", "0".into()),
        ("STOCKADE_PRODUCT_TTL_SECONDS", "4".into()),
    ];
    let api = shop.start_with(settings).await;
    shop.sql("INSERT INTO products (id, name, version) VALUES ('a', 'old', 5)").await;
    api.cached("a").await;
    shop.sql("UPDATE products SET name = 'new', version = 4").await;
    assert_eq!(api.name("a").await, "old");
    eventually(async || api.name("a").await == "new").await;
    assert_eq!(api.metric(r#"stockade_product_fills_refused_total{reason="older"}"#).await, 1.0);
}
