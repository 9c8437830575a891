//! Limits for each user, sale times and backorders.

use crate::support::*;

#[tokio::test]
async fn of_one_users_parallel_tries_one_wins() {
    let shop = Shop::new().await;
    let instances = shop.start_two().await;
    let api = &instances[0];
    api.stock("drop", 10).await;
    api.rules("drop", json!({"limit_per_user": 1})).await;

    let replies = crowd(64, |n| instances[n % 2].hold_for("ada", "drop", 1).into_future()).await;
    assert_eq!((with_status(&replies, 201), with_status(&replies, 409)), (1, 63));
    shop.redis.run::<()>(&["FLUSHALL"]).await;
    api.hold_for("ada", "drop", 1).await.problem(409, "user_limit_reached");
    assert_eq!(api.deduct("drop", 1).await.is(422)["field"], "user");
    assert_eq!(api.level("drop").await, [10, 1, 0, 9]);
    shop.audit().await;
}

#[tokio::test]
async fn a_limit_holds_across_locations_when_two_transactions_overlap() {
    let shop = Shop::new().await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let (slow, api) = tokio::join!(shop.start_with([through_proxy, no_binlog()]), shop.start());
    api.stock("drop", 10).await;
    api.stock("drop?location=paris", 10).await;
    api.rules("drop", json!({"limit_per_user": 2})).await;
    let in_paris =
        json!({"user": "ada", "lines": [{"sku": "drop", "location": "paris", "quantity": 1}]});

    // First with no row for the user, then with one that both have read.
    for (quantity, expected) in [(2, 409), (1, 201)] {
        let mut trap = proxy.trap("INSERT INTO buyers", Fate::HoldRequest);
        let late = slow.hold_for("ada", "drop", quantity).spawn();
        trap.sprung().await;
        let hold = api.post("/v1/reservations", in_paris.clone()).await.is(201);
        api.step(hold["id"].as_str().unwrap(), "release").await.is(200);
        let hold = api.post("/v1/reservations", in_paris.clone()).await.is(201);
        drop(trap);
        late.await.unwrap().unwrap().is(expected);
        api.hold_for("ada", "drop", quantity).await.problem(409, "user_limit_reached");
        api.step(hold["id"].as_str().unwrap(), "release").await.is(200);
    }
    shop.audit().await;
}

#[tokio::test]
async fn what_ends_unsold_gives_the_allowance_back() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("drop", 10).await;
    let hold = |id: &str, seconds: i64| {
        api.post("/v1/reservations", json!({"id": id, "user": "ada", "lines": lines(&[("drop", 1)]), "hold_seconds": seconds}))
    };
    hold("before-the-limit", 60).await.is(201);
    api.rules("drop", json!({"limit_per_user": 1})).await;

    hold("a", 60).await.is(201);
    api.step("before-the-limit", "release").await.is(200);
    hold("b", 60).await.problem(409, "user_limit_reached");
    assert!(hold("a", 60).await.replayed());
    api.step("a", "release").await.is(200);
    hold("b", 1).await.is(201);
    eventually(async || api.status("b").await == "expired").await;
    hold("c", 60).await.is(201);
    let reacquire = || api.step("b", "confirm").body(r#"{"reacquire": true}"#);
    reacquire().await.problem(409, "user_limit_reached");
    let amend = json!({"lines": lines(&[("drop", 2)])});
    api.post("/v1/reservations/c/amend", amend).await.problem(409, "user_limit_reached");
    api.step("c", "confirm").await.is(200);
    api.step("c", "cancel").await.is(200);
    reacquire().await.is(200);
    api.step("b", "fulfill").await.is(200);
    hold("d", 60).await.problem(409, "user_limit_reached");

    // A changed limit keeps the count, and one that was removed in between starts again.
    api.rules("drop", json!({"limit_per_user": 2})).await;
    hold("d", 60).await.is(201);
    hold("e", 60).await.problem(409, "user_limit_reached");
    api.rules("drop", json!({})).await;
    api.rules("drop", json!({"limit_per_user": 1})).await;
    hold("e", 60).await.is(201);
    api.step("d", "release").await.is(200);
    hold("f", 60).await.problem(409, "user_limit_reached");
    shop.audit().await;
}

#[tokio::test]
async fn a_sale_keeps_its_times_whatever_the_gate_says() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("drop", 10).await;
    api.hold("early", "drop", 1, 60).await.is(201);
    eventually(async || !shop.redis.keys("*gate*").await.is_empty()).await;
    let gate = shop.redis.keys("*gate*").await.remove(0);
    for (rules, code) in [
        (json!({"starts_at": "2999-01-01T00:00:00Z"}), "sale_not_started"),
        (json!({"ends_at": "2020-01-01T00:00:00Z"}), "sale_ended"),
    ] {
        api.rules("drop", rules).await;
        api.deduct("drop", 1).await.problem(409, code);
        // A lock on the rules' row must not hide them from the ledger's locking read.
        let _locked = shop.sql("BEGIN; SELECT * FROM sale_rules FOR UPDATE").await;
        shop.redis.run::<()>(&["SET", &gate, "100"]).await;
        api.deduct("drop", 1).await.problem(409, code);
        api.post("/v1/reservations/early/amend", json!({"lines": lines(&[("drop", 2)])}))
            .await
            .problem(409, code);
        assert!(api.hold("early", "drop", 1, 60).await.replayed());
    }
    api.step("early", "confirm").await.is(200);

    let soon = chrono::DateTime::from_timestamp(now_seconds() as i64 + 2, 0).unwrap().to_rfc3339();
    api.rules("drop", json!({"starts_at": soon})).await;
    let rules = api.get("/v1/stock/drop/rules").await.is(200);
    api.put("/v1/stock/drop/rules", rules.clone()).await.is(200);
    let mut sale = Value::Null;
    eventually(async || {
        sale = api.deduct("drop", 1).await.body;
        sale["code"] != "sale_not_started"
    })
    .await;
    assert!(sale["created_at"].as_str() >= rules["starts_at"].as_str(), "{sale}");

    api.put("/v1/stock/typo/rules", json!({})).await.problem(404, "unknown_sku");
    for bad in [json!({"ends_at": "2030-01-01 10:00"}), json!({"starts_at": soon, "ends_at": soon})]
    {
        assert_eq!(api.put("/v1/stock/drop/rules", bad).await.is(422)["field"], "ends_at");
    }
}

#[tokio::test]
async fn a_retry_just_after_a_sales_end_finds_its_original_that_is_still_committing() {
    let shop = Shop::new().await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let (slow, api) = tokio::join!(shop.start_with([through_proxy, no_binlog()]), shop.start());
    api.stock("drop", 10).await;
    api.rules("drop", json!({"ends_at": "2999-01-01T00:00:00Z", "backorder": 5})).await;

    let mut commit = proxy.trap("INSERT INTO ledger_commits", Fate::HoldRequest);
    let original = slow.deduct("drop", 1).key("k").spawn();
    commit.sprung().await;
    shop.sql("UPDATE sale_rules SET ends_at_ms = UNIX_TIMESTAMP() * 1000").await;
    let retry = api.deduct("drop", 1).key("k").spawn();
    eventually(async || api.metric("stockade_gate_requests_total").await > 0.0).await;
    // Without a key it can't be a retry, and needn't wait.
    api.deduct("drop", 1).await.problem(409, "sale_ended");
    // Nor can one whose units aren't there.
    api.deduct("drop", 11).key("too many").await.problem(409, "sale_ended");
    drop(commit);

    original.await.unwrap().unwrap().is(201);
    assert!(retry.await.unwrap().unwrap().replayed());
    api.deduct("drop", 1).key("other").await.problem(409, "sale_ended");
}

#[tokio::test]
async fn new_rules_wait_for_a_sale_that_is_committing_and_so_never_refuse_its_retry() {
    let shop = Shop::new().await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let (slow, api) = tokio::join!(shop.start_with([through_proxy, no_binlog()]), shop.start());
    api.stock("drop", 10).await;
    api.stock("other", 10).await;
    let postponed = json!({"starts_at": "2999-01-01T00:00:00Z"});

    let mut commit = proxy.trap("INSERT INTO ledger_commits", Fate::HoldRequest);
    let original = slow.deduct("drop", 1).key("k").spawn();
    commit.sprung().await;
    let change = api.put("/v1/stock/drop/rules", postponed.clone()).spawn();
    let waiting = "SELECT COUNT(*) FROM information_schema.processlist \
        WHERE db = DATABASE() AND id <> CONNECTION_ID() AND info LIKE '% 1 FROM stock_levels%'";
    eventually(async || change.is_finished() || shop.number(waiting).await > 0).await;
    let retry = api.deduct("drop", 1).key("k").spawn();
    eventually(async || api.metric("stockade_gate_requests_total").await > 0.0).await;
    // Batches go in order, so the retry has now been screened.
    api.deduct("other", 1).await.is(201);
    drop(commit);

    original.await.unwrap().unwrap().is(201);
    assert!(retry.await.unwrap().unwrap().replayed());
    // On a busy machine its patience may have run out.
    assert!([200, 503].contains(&change.await.unwrap().unwrap().status));
    api.rules("drop", postponed).await;
    api.deduct("drop", 1).key("other").await.problem(409, "sale_not_started");
}

#[tokio::test]
async fn new_rules_give_up_on_a_level_that_stays_locked_and_change_nothing() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("drop", 10).await;
    let lock = shop.sql("BEGIN; SELECT * FROM stock_levels FOR UPDATE").await;
    api.put("/v1/stock/drop/rules", json!({"limit_per_user": 1})).await.problem(503, "locked");
    drop(lock);
    api.deduct("drop", 2).await.is(201);
}

#[tokio::test]
async fn backorders_are_promised_up_to_the_allowance_and_shipped_when_stock_comes() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("desk", 2).await;
    api.rules("desk", json!({"backorder": 3})).await;
    api.deduct("desk", 3).await.problem(409, "insufficient_stock");
    let replies = crowd(20, |n| api.hold(&n.to_string(), "desk", 1, 60).into_future()).await;
    assert_eq!((with_status(&replies, 201), api.level("desk").await), (5, [2, 5, 0, 0]));

    let won = replies.iter().filter_map(|reply| reply.body["id"].as_str());
    let mut waiting = Vec::new();
    for id in won {
        api.step(id, "confirm").await.is(200);
        waiting.extend((api.step(id, "fulfill").await.status == 409).then_some(id));
    }
    assert_eq!(api.level("desk").await, [0, 0, 3, 0]);
    api.post("/v1/stock/desk/adjustments", json!({"delta": 4})).await.is(200);
    for id in waiting {
        api.step(id, "fulfill").await.is(200);
    }
    assert_eq!(api.level("desk").await, [1, 0, 0, 1]);
    shop.audit().await;
}

#[tokio::test]
async fn a_crowd_that_is_over_the_limit_or_too_early_takes_no_lock() {
    let mysql = MySqlServer::start().await;
    let shop = Shop::on(mysql.url()).await;
    let api = shop.start_with([no_binlog()]).await;
    for sku in ["limited", "later"] {
        api.stock(sku, 1_000).await;
        api.deduct(sku, 1).await.is(201);
    }
    api.rules("limited", json!({"limit_per_user": 1})).await;
    api.rules("later", json!({"starts_at": "2999-01-01T00:00:00Z"})).await;
    crowd(100, async |n| api.hold_for(&n.to_string(), "limited", 1).await.is(201)).await;

    let begun = mysql.counter("Com_begin").await;
    for (sku, code) in [("limited", "user_limit_reached"), ("later", "sale_not_started")] {
        crowd(100, async |n| {
            api.hold_for(&n.to_string(), sku, 1).key(&format!("k{n}")).await.problem(409, code)
        })
        .await;
    }
    assert_eq!(mysql.counter("Com_begin").await, begun);
}

#[tokio::test]
async fn a_retry_in_a_crowd_is_not_refused_for_its_own_hold() {
    let shop = Shop::new().await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let (api, other) = tokio::join!(shop.start_with([through_proxy, no_binlog()]), shop.start());
    other.stock("drop", 100).await;
    other.rules("drop", json!({"limit_per_user": 1})).await;

    // One request is held up so that the crowd shares a batch. That batch is held up between
    // its reads of the level and of the users, while the retry's original commits.
    let mut first = proxy.trap("FROM buyers", Fate::HoldRequest);
    let ahead = api.hold_for("nobody", "drop", 2).spawn();
    first.sprung().await;
    let greedy: Vec<_> = (0..20)
        .map(|n| api.hold_for(&n.to_string(), "drop", 2).key(&format!("k{n}")).spawn())
        .collect();
    let retry = api.hold_for("ada", "drop", 1).key("hers").spawn();
    crowd(20, async |_| api.get("/healthz").await.is(200)).await;
    let mut second = proxy.trap("x'616461'", Fate::HoldRequest);
    drop(first);
    second.sprung().await;
    other.hold_for("ada", "drop", 1).key("hers").await.is(201);
    drop(second);

    assert!(retry.await.unwrap().unwrap().replayed());
    for refused in greedy.into_iter().chain([ahead]) {
        refused.await.unwrap().unwrap().problem(409, "user_limit_reached");
    }
}

#[tokio::test]
async fn a_limited_crowd_at_full_speed_gets_exactly_the_units() {
    let shop = Shop::new().await;
    let instances = shop.start_two().await;
    instances[0].stock("drop", 900).await;
    instances[0].rules("drop", json!({"limit_per_user": 2})).await;
    let wins = crowd(250, async |n| {
        let mut wins = Vec::new();
        for user in [n, n + 250, n, n + 250, n] {
            let reply = instances[n % 2].hold_for(&user.to_string(), "drop", 1).await;
            assert!([201, 409].contains(&reply.status), "{reply:?}");
            wins.extend((reply.status == 201).then_some(user));
        }
        assert!(wins.iter().filter(|user| **user == n).count() <= 2);
        wins.len()
    });
    assert_eq!(wins.await.iter().sum::<usize>(), 900);
    shop.audit().await;
}
