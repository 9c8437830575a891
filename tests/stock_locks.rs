//! What a crowd costs MySQL, and what other people's locks cost a crowd.

use std::time::Duration;

use sqlx::Executor;

use crate::support::*;

#[tokio::test]
async fn a_sold_out_crowd_takes_no_lock_and_writes_nothing() {
    let mysql = MySqlServer::start().await;
    let mut shop = Shop::on(mysql.url()).await;
    let api = &shop.start().await;
    api.stock("a", 1).await;
    api.deduct("a", 1).await.is(201);

    for redis in ["up", "down"] {
        let work = async || {
            crowd(4, |n| mysql.counter(["Com_begin", "Com_insert", "Com_update", "Com_delete"][n]))
                .await
        };
        let (before, reads) = (work().await, mysql.counter("Com_select").await);
        crowd(200, |n| async move {
            for round in 0..5 {
                api.deduct("a", 1)
                    .key(&format!("{n}-{round}"))
                    .await
                    .problem(409, "insufficient_stock");
            }
        })
        .await;
        assert_eq!(work().await, before, "with Redis {redis}");
        assert!(mysql.counter("Com_select").await - reads < 1000, "reads are shared");
        shop.redis.kill().await;
    }
}

#[tokio::test]
async fn a_locked_row_delays_only_the_requests_that_name_it() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("locked", 10).await;
    api.stock("free", 100).await;
    api.hold("stuck", "locked", 1, 2).await.is(201);
    api.hold("inspected", "free", 1, 600).await.is(201);
    api.hold("due", "free", 1, 2).await.is(201);

    // Without the location, this also locks the gaps on both sides of the level.
    let mut admin = shop
        .sql(
            "BEGIN; SELECT * FROM stock_levels WHERE sku = 'locked' FOR UPDATE; \
              SELECT * FROM reservations WHERE id = 'inspected' FOR UPDATE",
        )
        .await;
    eventually(async || api.status("due").await == "expired").await;
    let waiting = [
        api.deduct("locked", 1).spawn(),
        api.cart(&[("free", 1), ("locked", 1)]).spawn(),
        api.step("inspected", "confirm").spawn(),
    ];
    for _ in 0..30 {
        api.deduct("free", 1).await.is(201);
    }
    assert!(waiting.iter().all(|reply| !reply.is_finished()));
    assert_eq!(api.status("stuck").await, "held");

    admin.execute("COMMIT").await.unwrap();
    for reply in waiting {
        assert!(reply.await.unwrap().unwrap().status < 300);
    }
    eventually(async || api.status("stuck").await == "expired").await;
    shop.audit().await;
}

/// Were each level waited for in turn, the free hold would come up after a minute.
#[tokio::test]
async fn overdue_holds_on_many_locked_levels_keep_no_other_from_expiring() {
    let shop = Shop::new().await;
    assert!(shop.command(&["migrate"]).status().await.unwrap().success());
    let _admin = shop
        .sql(
            r#"INSERT INTO stock_levels (sku, on_hand, held, booked_on_hand)
               WITH RECURSIVE k(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM k WHERE n < 119)
               SELECT CONCAT('locked-', a.n, '-', b.n), 1, 1, 1 FROM k AS a, k AS b;
               INSERT INTO reservations
               SELECT sku, 'held', CONCAT('[[["', sku, '","default",1]],0,0,{"until":1}]') FROM stock_levels;
               INSERT INTO hold_deadlines SELECT 1, RIGHT(sku, 16), CONCAT('["', sku, '"]') FROM stock_levels;
               SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
               BEGIN; SELECT 1 FROM stock_levels FOR UPDATE"#,
        )
        .await;
    let api = shop.start().await;
    api.stock("free", 1).await;
    api.hold("due", "free", 1, 1).await.is(201);
    eventually(async || api.level("free").await[1] == 0).await;
}

#[tokio::test]
async fn a_lock_that_stays_ends_in_503_and_takes_nothing() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 1).await;
    let admin = shop.sql("BEGIN; UPDATE stock_levels SET on_hand = 9").await;
    let (sale, creation) =
        tokio::join!(api.deduct("a", 1), api.put("/v1/stock/b", json!({"on_hand": 1})));
    assert_eq!(sale.header("retry-after"), "1");
    sale.problem(503, "locked");
    creation.problem(503, "locked");
    drop(admin);
    api.deduct("a", 1).await.is(201);
}

#[tokio::test]
async fn a_frozen_instance_loses_its_locks() {
    let shop = Shop::new().await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let (frozen, other) = (shop.start_with([through_proxy]).await, shop.start().await);
    other.stock("a", 1).await;

    let mut locked = proxy.trap("FOR UPDATE", Fate::HoldReply);
    let late = frozen.deduct("a", 1).spawn();
    locked.sprung().await;
    frozen.signal("STOP");
    drop(locked);
    // A request waits 5 s for a lock at most, so this is the promise's bound.
    other.deduct("a", 1).await.is(201);

    frozen.signal("CONT");
    let late = tokio::time::timeout(Duration::from_secs(20), late).await.unwrap().unwrap().unwrap();
    assert!([409, 503].contains(&late.status), "{late:?}");
    shop.audit().await;
}

#[tokio::test]
async fn one_request_cannot_fail_the_others_in_its_batch() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 100).await;
    shop.sql("ALTER TABLE reservations ADD CONSTRAINT poison CHECK (id <> 'order-20')").await;
    let replies = crowd(40, |n| api.deduct("a", 1).key(&format!("order-{n}")).into_future()).await;
    assert_eq!((with_status(&replies, 201), replies[20].status), (39, 503));
    assert_eq!(api.level("a").await[0], 61);
}

#[tokio::test]
async fn the_retry_of_a_locked_reservation_is_replayed_without_waiting_for_it() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 5).await;
    api.deduct("a", 1).key("k").await.is(201);
    let _admin = shop.sql("BEGIN; SELECT * FROM reservations WHERE id = 'k' FOR UPDATE").await;
    assert!(api.deduct("a", 1).key("k").await.replayed());
}
