//! Likes and counters while everything works.

use sqlx::Executor;

use crate::support::*;

/// Keeps every flush waiting until it is dropped.
pub async fn stall_flushes(shop: &Shop) -> sqlx::MySqlConnection {
    shop.sql("BEGIN; SELECT * FROM counter_flushes FOR UPDATE").await
}

#[tokio::test]
async fn a_user_counts_once() {
    let shop = Shop::new().await;
    let apis = shop.start_two().await;
    for (liked, times, count) in [(true, 100, 1), (false, 20, 0)] {
        for reply in crowd(times, |n| apis[n % 2].like("a", "ada", liked).into_future()).await {
            assert_eq!(reply.is(200), json!({"item": "a", "count": count, "liked": liked}));
        }
        eventually(async || apis[0].count("likes/a").await == [count, count]).await;
    }
    shop.audit().await;
}

#[tokio::test]
async fn a_change_shows_on_every_instance_before_any_flush() {
    let shop = Shop::new().await;
    let [one, two] = shop.start_two().await;
    let _stalled = stall_flushes(&shop).await;
    for (liked, count) in [(true, 1), (false, 0), (true, 1)] {
        assert_eq!(one.like("a", "ada", liked).await.is(200)["count"], count);
        let read = two.get("/v1/likes/a?user=ada&include=stored").await.is(200);
        assert_eq!(read, json!({"item": "a", "count": count, "liked": liked, "stored": 0}));
    }
    // Long enough for the count to stop being fresh: MySQL's total must not replace it.
    assert_eq!(one.add("views", 5).await.is(200)["count"], 5);
    let key = shop.redis.keys("*:counter:views").await.remove(0);
    eventually(async || shop.redis.run::<i64>(&["TTL", &key]).await < 597).await;
    assert_eq!(two.count("counters/views").await, [5, 0]);
}

#[tokio::test]
async fn the_later_vote_stands_whichever_is_flushed_first() {
    let shop = Shop::new().await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let (slow, quick) = (shop.start_with([through_proxy]).await, shop.start().await);
    let mut flush = proxy.trap("FROM counter_flushes", Fate::HoldRequest);
    slow.like("a", "ada", true).await.is(200);
    flush.sprung().await;
    quick.like("a", "ada", false).await.is(200);
    eventually(async || shop.number("SELECT COUNT(*) FROM likes").await == 1).await;
    drop(flush);

    eventually(async || shop.number("SELECT COUNT(*) FROM counter_writers").await == 2).await;
    assert_eq!(shop.number("SELECT liked FROM likes").await, 0);
    assert_eq!(quick.count("likes/a").await, [0, 0]);
}

#[tokio::test]
async fn names_are_exact_and_a_listing_keeps_its_order() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    for user in ["9007199254740992", "9007199254740993", "ADA", "ada", "%22%5C%2F%E5%95%86"] {
        api.like("item-7", user, true).await.is(200);
    }
    api.like("a:1", "b", true).await.is(200);
    api.add("item-7", 40).await.is(200);
    eventually(async || api.count("likes/item-7").await == [5, 5]).await;
    assert_eq!(api.get("/v1/likes/a?user=1:b").await.is(200)["liked"], false);

    let items: String = (0..100).rev().map(|n| format!("&item=item-{n}")).collect();
    for _from_mysql_too in 0..2 {
        let list = api.get(&format!("/v1/likes?user=ada{items}")).await.is(200);
        let expected = (0..100).rev().map(|n| json!({"item": format!("item-{n}"), "count": if n == 7 { 5 } else { 0 }, "liked": n == 7}));
        assert_eq!(list["items"], Value::from_iter(expected));
        shop.redis.run::<()>(&["FLUSHALL"]).await;
    }
    eventually(async || api.count("counters/item-7").await == [40, 40]).await;
    let list = api.get("/v1/counters?name=none&name=item-7").await.is(200);
    assert_eq!(
        list["items"],
        json!([{"name": "none", "count": 0}, {"name": "item-7", "count": 40}])
    );
}

#[tokio::test]
async fn every_increment_gets_its_own_count_and_few_commits_carry_them() {
    let shop = Shop::new().await;
    let apis = shop.start_two().await;
    let replies =
        crowd(400, |n| apis[n % 2].call("POST", "/v1/counters/views/increments").into_future())
            .await;
    let mut counts: Vec<_> =
        replies.into_iter().map(|reply| reply.is(200)["count"].as_i64().unwrap()).collect();
    counts.sort_unstable();
    assert!(counts.into_iter().eq(1..=400));
    eventually(async || apis[0].count("counters/views").await == [400, 400]).await;
    assert!(shop.number("SELECT version FROM counter_flushes").await < 100);

    for key in shop.redis.keys("*").await.into_iter().filter(|key| !key.ends_with(":binlog")) {
        if key.ends_with(":journal") {
            eventually(async || shop.redis.run::<i64>(&["XLEN", &key]).await == 0).await;
        } else {
            assert_ne!(shop.redis.run::<i64>(&["TTL", &key]).await, -1, "{key} would never leave");
        }
    }
}

#[tokio::test]
async fn keys_and_limits_hold_with_redis_and_without() {
    let mut shop = Shop::new().await;
    let api = shop.start().await;
    let most = (1 << 53) - 1;
    for name in ["with", "without"] {
        let replies = crowd(10, |_| api.add(name, -3).key("k").into_future()).await;
        assert!(replies.iter().all(|reply| reply.body["count"] == -3));
        assert_eq!(replies.iter().filter(|reply| reply.replayed()).count(), 9);
        api.add(name, 1).key("k").await.problem(422, "idempotency_key_reused");

        api.add(name, most).await.is(200);
        assert_eq!(api.add(name, 3).await.is(200)["count"], most);
        assert_eq!(api.add(name, 1).await.problem(422, "invalid_request")["field"], "delta");
        eventually(async || api.count(&format!("counters/{name}")).await == [most, most]).await;

        assert_eq!(api.like(name, "ada", true).await.is(200)["count"], 1);
        assert_eq!(api.get(&format!("/v1/likes/{name}?user=ada")).await.is(200)["liked"], true);
        assert_eq!(api.like(name, "ada", false).await.is(200)["count"], 0);
        shop.redis.kill().await;
    }
}

#[tokio::test]
async fn the_audit_reports_wrong_counts_and_repairs_them() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    for (item, user) in [("a", "ada"), ("a", "alan"), ("b", "ada")] {
        api.like(item, user, true).await.is(200);
    }
    api.add("views", 3).await.is(200);
    eventually(async || api.count("counters/views").await == [3, 3]).await;
    let mut stalled = stall_flushes(&shop).await;
    api.add("views", 1).await.is(200);
    shop.audit().await;
    stalled.execute("COMMIT").await.unwrap();
    eventually(async || {
        api.metric("stockade_counter_backlog").await == 0.0
            && api.count("counters/views").await == [4, 4]
    })
    .await;

    shop.sql("UPDATE counts SET count = 9 WHERE name = 'a'; DELETE FROM counts WHERE name = 'b'")
        .await;
    shop.redis.run::<()>(&["SET", &shop.redis.keys("*:counter:views").await[0], "77"]).await;
    let report = api.post("/v1/audits", json!({"repair": true})).await.is(200);
    let found = report["mismatches"]
        .as_array()
        .unwrap()
        .iter()
        .map(|found| json!([found["kind"], found["subject"]]));
    assert_eq!(
        Value::from_iter(found),
        json!([
            ["like_rows", "likes `a`"],
            ["live_count", "counter `views`"],
            ["like_rows", "likes `b`"]
        ])
    );
    assert_eq!(
        crowd(3, |n| api.count(["likes/a", "likes/b", "counters/views"][n])).await,
        [[2, 2], [1, 1], [4, 4]]
    );
    shop.audit().await;
}

#[tokio::test]
async fn counts_never_go_back_or_raise_an_alarm_under_traffic() {
    let shop = Shop::new().await;
    let apis = &shop.start_two().await;
    let traffic = crowd(16, |n| async move {
        let mut last = 0;
        loop {
            let count = apis[n % 2].add("views", 1).await.is(200)["count"].as_i64().unwrap();
            assert!(count > last);
            last = count;
        }
    });
    let audits = eventually(async || {
        assert_eq!(apis[0].call("POST", "/v1/audits").await.is(200)["mismatches"], json!([]));
        shop.number("SELECT version FROM counter_flushes").await > 20
    });
    tokio::select! { _ = traffic => {}, _ = audits => {} }
    assert_eq!(apis[0].metric("stockade_counter_repairs_total").await, 0.0);
}
