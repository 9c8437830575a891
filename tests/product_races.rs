//! The cache's races, each forced into its order by a proxy. The binlog is off, so that only the
//! guard under test can save the day.

use std::time::{Duration, Instant};

use crate::support::*;

const LOAD: &str = "FROM products FORCE";
const POLL: &str = "FROM product_outbox";
/// Only the delete after a commit names a key of this kind.
const DELETE_AFTER_COMMIT: &str = ":queued:";

async fn with_old_product(shop: Shop) -> Shop {
    assert!(shop.command(&["migrate"]).status().await.unwrap().success());
    shop.sql("INSERT INTO products (id, name) VALUES ('a', 'old')").await;
    shop
}

fn delay(millis: u32) -> (&'static str, String) {
    ("STOCKADE_DELETE_DELAY_MS", millis.to_string())
}

/// Holds up an instance's link for pushes, from its next ping until the trap is dropped.
async fn hold_pushes(redis: &Proxy) -> Trap {
    // The other link sends its pings together with `INFO`. These traps take those, and let them go.
    (0..100).for_each(|_| drop(redis.trap("INFO", Fate::HoldReply)));
    let mut ping = redis.trap("PING", Fate::HoldReply);
    ping.sprung().await;
    ping
}

/// P1's bound under faults.
async fn is_new_a_second_later(api: &Client) {
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(api.name("a").await, "new");
}

#[tokio::test]
async fn a_stalled_fill_is_refused_however_long_it_stalls() {
    for stall in ["past an update", "past the delayed delete", "past its lease"] {
        let shop = with_old_product(Shop::new().await).await;
        let (proxy, through_proxy) = shop.mysql_proxy().await;
        let delay = delay(if stall == "past an update" { 60_000 } else { 100 });
        let slow = shop.start_with([no_binlog(), through_proxy, delay.clone()]).await;
        let writer = shop.start_with([no_binlog(), delay]).await;

        let mut load = proxy.trap(LOAD, Fate::HoldReply);
        let read = slow.product("a").spawn();
        load.sprung().await;
        if stall == "past its lease" {
            slow.signal("STOP");
            eventually(async || shop.redis.keys("*:product:a").await.is_empty()).await;
            shop.sql("UPDATE products SET name = 'new'").await;
            slow.signal("CONT");
            // Calls to Redis may have timed out meanwhile, and the fill would then not be sent.
            eventually(async || slow.product("b").await.layer() != "fwd=bypass").await;
        } else {
            writer.put_product("a", "new").await.is(200);
        }
        if stall == "past the delayed delete" {
            shop.outbox_drained().await;
        }
        drop(load);

        assert_eq!(read.await.unwrap().unwrap().is(200)["name"], "old");
        assert_eq!([slow.name("a").await, writer.name("a").await], ["new", "new"], "{stall}");
        assert_eq!(slow.metric("stockade_product_fills_refused_total").await, 1.0);
    }
}

#[tokio::test]
async fn a_stalled_copy_from_redis_is_refused_in_memory() {
    let shop = with_old_product(Shop::standalone().await).await;
    let (proxy, through_proxy) = shop.redis_proxy().await;
    let slow = shop.start_with([no_binlog(), through_proxy, delay(60_000)]).await;
    let writer = shop.start_with([no_binlog(), delay(60_000)]).await;
    writer.cached("a").await;

    let mut copy = proxy.trap(":product:a", Fate::HoldReply);
    let read = slow.product("a").spawn();
    copy.sprung().await;
    // Pushes come on a link of their own: one for each of the write's two deletes.
    let before = slow.metric("stockade_product_pushes_total").await;
    writer.put_product("a", "new").await.is(200);
    eventually(async || slow.metric("stockade_product_pushes_total").await >= before + 2.0).await;
    drop(copy);
    read.await.unwrap().unwrap().is(200);
    assert_eq!(slow.name("a").await, "new");
}

#[tokio::test]
async fn a_read_never_joins_a_load_that_began_before_a_write() {
    let shop = with_old_product(Shop::new().await).await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let api = shop.start_with([no_binlog(), through_proxy]).await;
    let mut load = proxy.trap(LOAD, Fate::HoldReply);
    let first = api.product("a").spawn();
    load.sprung().await;
    api.put_product("a", "new").await.is(200);
    assert_eq!(api.name("a").await, "new");
    assert!(!first.is_finished());
}

#[tokio::test]
async fn a_read_between_the_first_delete_and_the_commit_is_not_left_cached() {
    let shop = with_old_product(Shop::new().await).await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let api = shop.start_with([no_binlog(), through_proxy, delay(60_000)]).await;
    let mut commit = proxy.trap("INSERT INTO product_outbox", Fate::HoldRequest);
    let write = api.put_product("a", "new").spawn();
    commit.sprung().await;
    assert_eq!(api.cached("a").await, "old");
    drop(commit);
    write.await.unwrap().unwrap().is(200);
    assert_eq!(api.name("a").await, "new");
}

/// An instance that finds product `b` leased to someone else, its key, and the body that fills it.
async fn behind_a_lease(shop: &Shop) -> (Instance, String, String) {
    let (api, reader) =
        tokio::join!(shop.start_with([no_binlog()]), shop.start_with([no_binlog()]));
    api.product("b").await.is(404);
    let key = shop.redis.keys("*:product:b").await.remove(0);
    let absence = shop.redis.run(&["HGET", &key, "body"]).await;
    shop.redis.run::<()>(&["HSET", &key, "lease", "first"]).await;
    shop.redis.run::<()>(&["HDEL", &key, "body"]).await;
    (reader, key, absence)
}

#[tokio::test]
async fn a_reader_does_not_wait_for_one_cancelled_load_after_another() {
    let shop = with_old_product(Shop::new().await).await;
    let (reader, key, _) = behind_a_lease(&shop).await;

    let (started, read) = (Instant::now(), reader.product("b").spawn());
    eventually(async || {
        shop.redis.run::<()>(&["HSET", &key, "lease", &format!("{:?}", started.elapsed())]).await;
        read.is_finished()
    })
    .await;
    assert!(started.elapsed() < Duration::from_secs(5));
    assert_eq!(read.await.unwrap().unwrap().layer(), "fwd=bypass");
}

#[tokio::test]
async fn a_reader_waits_for_a_slow_load_that_took_over_from_another() {
    let shop = with_old_product(Shop::new().await).await;
    let (reader, key, absence) = behind_a_lease(&shop).await;

    let read = reader.product("b").spawn();
    tokio::time::sleep(Duration::from_millis(500)).await;
    shop.redis.run::<()>(&["HSET", &key, "lease", "second"]).await;
    tokio::time::sleep(Duration::from_millis(1500)).await;
    shop.redis.run::<()>(&["HSET", &key, "body", &absence]).await;
    assert_eq!(read.await.unwrap().unwrap().layer(), "fwd=miss; collapsed");
}

#[tokio::test]
async fn a_fill_that_fails_gives_its_lease_up_at_once() {
    let shop = with_old_product(Shop::new().await).await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let api = shop.start_with([no_binlog(), through_proxy]).await;
    let _lost = proxy.trap(LOAD, Fate::LoseRequest);
    api.product("a").await.problem(503, "database_unavailable");
    for key in shop.redis.keys("*:product:a").await {
        assert!(!shop.redis.run::<bool>(&["HEXISTS", &key, "lease"]).await);
    }
    assert_eq!(api.product("a").await.layer(), "fwd=miss");
}

#[tokio::test]
async fn a_redis_that_was_cut_off_during_a_write_is_not_believed() {
    let shop = with_old_product(Shop::standalone().await).await;
    let (proxy, through_proxy) = shop.redis_proxy().await;
    let (mysql, through_mysql) = shop.mysql_proxy().await;
    let settings = [no_binlog(), through_proxy, through_mysql];
    let (writer, other) =
        (shop.start_with(settings.clone()).await, shop.start_with(settings).await);
    tokio::join!(writer.cached("a"), other.cached("a"));

    proxy.cut(true);
    writer.put_product("a", "new").await.is(200);
    assert_eq!(writer.name("a").await, "new");
    assert!(writer.metric("stockade_product_delete_failures_total").await >= 4.0);
    is_new_a_second_later(&other).await;
    eventually(async || other.metric("stockade_product_outbox_depth").await == 1.0).await;

    // Redis is back with the old value, and nobody has got to the outbox yet.
    let mut polls = [0, 1].map(|_| mysql.trap(POLL, Fate::HoldRequest));
    for poll in &mut polls {
        poll.sprung().await;
    }
    proxy.cut(false);
    for api in [&writer, &other] {
        eventually(async || api.degraded().await == json!([])).await;
        for _ in 0..50 {
            assert_eq!(api.name("a").await, "new");
        }
    }
    drop(polls);
    assert_eq!([writer.cached("a").await, other.cached("a").await], ["new", "new"]);
    let delays = "stockade_product_invalidation_delay_seconds_sum";
    eventually(async || writer.metric(delays).await + other.metric(delays).await >= 1.0).await;
}

#[tokio::test]
async fn a_writer_whose_delete_fails_four_times_goes_around_the_cache() {
    let shop = with_old_product(Shop::standalone().await).await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let api = shop.start_with([no_binlog(), through_proxy]).await;
    api.cached("a").await;
    shop.redis.run::<()>(&["ACL", "SETUSER", "default", "-del"]).await;
    let mut poll = proxy.trap(POLL, Fate::HoldRequest);
    poll.sprung().await;

    let started = Instant::now();
    api.put_product("a", "new").await.is(200);
    assert!(started.elapsed() >= Duration::from_millis(50 + 100 + 150));
    assert_eq!(api.name("a").await, "new");
    let failures = api.metric("stockade_product_delete_failures_total").await;
    assert_eq!(failures, 5.0, "one before the commit, and four after");
}

#[tokio::test]
async fn a_writer_does_not_wait_for_its_own_push() {
    let shop = with_old_product(Shop::standalone().await).await;
    let (mysql, through_mysql) = shop.mysql_proxy().await;
    let (redis, through_redis) = shop.redis_proxy().await;
    let api = shop.start_with([no_binlog(), through_mysql, through_redis, delay(60_000)]).await;
    let mut commit = mysql.trap("INSERT INTO product_outbox", Fate::HoldRequest);
    let write = api.put_product("a", "new").spawn();
    commit.sprung().await;
    assert_eq!(api.cached("a").await, "old");
    let _late = (hold_pushes(&redis).await, mysql.trap(POLL, Fate::HoldRequest));
    drop(commit);
    write.await.unwrap().unwrap().is(200);
    assert_eq!(api.name("a").await, "new");
}

#[tokio::test]
async fn a_redis_back_from_an_old_snapshot_is_not_believed() {
    let mut shop = with_old_product(Shop::new().await).await;
    let api = shop.start_with([no_binlog()]).await;
    api.cached("a").await;
    shop.redis.run::<()>(&["SAVE"]).await;
    api.put_product("a", "new").await.is(200);
    shop.outbox_drained().await;
    shop.redis.restart().await;
    assert_eq!(shop.redis.keys("*:product:a").await.len(), 1);
    assert_eq!(api.cached("a").await, "new");
}

#[tokio::test]
async fn a_crash_between_the_commit_and_the_delete_loses_no_invalidation() {
    let shop = with_old_product(Shop::standalone().await).await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let (redis, through_redis) = shop.redis_proxy().await;
    let mut doomed = shop.start_with([no_binlog(), through_proxy, through_redis]).await;
    let other = shop.start_with([no_binlog()]).await;

    let mut commit = proxy.trap("INSERT INTO product_outbox", Fate::HoldRequest);
    let _write = doomed.put_product("a", "new").spawn();
    commit.sprung().await;
    assert_eq!(other.cached("a").await, "old");
    let mut delete = redis.trap(DELETE_AFTER_COMMIT, Fate::LoseRequest);
    drop(commit);
    delete.sprung().await;
    doomed.kill().await;
    is_new_a_second_later(&other).await;
    shop.outbox_drained().await;
}

/// Writes a product, and plants a stale entry that only the delayed delete can remove.
async fn plant_after_write(shop: &Shop, api: &Client) -> String {
    api.put_product("a", "written").await.is(200);
    assert_eq!(api.cached("a").await, "written");
    shop.sql("UPDATE products SET name = 'new'").await;
    let stream = shop.redis.keys("*:deletes").await.remove(0);
    eventually(async || {
        shop.redis
            .run::<Vec<redis::Value>>(&["XPENDING", &stream, "deleters", "-", "+", "1"])
            .await
            .len()
            == 1
    })
    .await;
    stream
}

#[tokio::test]
async fn a_dead_consumers_delayed_delete_is_reclaimed() {
    let shop = with_old_product(Shop::new().await).await;
    let mut doomed = shop.start_with([no_binlog(), delay(3_000)]).await;
    plant_after_write(&shop, &doomed).await;
    doomed.kill().await;

    let heir = shop.start_with([no_binlog(), delay(3_000)]).await;
    eventually(async || heir.name("a").await == "new").await;
    assert_eq!(heir.metric("stockade_product_deletes_reclaimed_total").await, 1.0);
    shop.outbox_drained().await;
}

#[tokio::test]
async fn a_deleted_stream_or_group_loses_no_delayed_delete() {
    for (command, group) in [(&["DEL"][..], &[][..]), (&["XGROUP", "DESTROY"], &["deleters"])] {
        let shop = with_old_product(Shop::new().await).await;
        let mut doomed = shop.start_with([no_binlog(), delay(2_000)]).await;
        let stream = plant_after_write(&shop, &doomed).await;
        doomed.kill().await;
        shop.redis.run::<()>(&[command, &[&stream], group].concat()).await;

        let heir = shop.start_with([no_binlog(), delay(100)]).await;
        eventually(async || heir.name("a").await == "new").await;
        shop.outbox_drained().await;
    }
}

#[tokio::test]
async fn an_instance_that_hears_no_pushes_stops_trusting_its_copies() {
    let shop = with_old_product(Shop::standalone().await).await;
    let (proxy, through_proxy) = shop.redis_proxy().await;
    let (deaf, writer) =
        (shop.start_with([no_binlog(), through_proxy]).await, shop.start_with([no_binlog()]).await);
    deaf.cached("a").await;
    proxy.silence();
    writer.put_product("a", "new").await.is(200);
    is_new_a_second_later(&deaf).await;
    assert_eq!(deaf.cached("a").await, "new");
}

/// A write whose push is lost, or still on its way.
async fn write_without_a_push(shop: &Shop) {
    shop.sql("UPDATE products SET name = 'new'").await;
    shop.redis.run::<()>(&["DEL", &shop.redis.keys("*:product:a").await[0]]).await;
}

#[tokio::test]
async fn an_instance_that_has_stopped_listening_trusts_no_copy() {
    for cause in ["its link is closed", "a first replica changes the replication id"] {
        let shop = with_old_product(Shop::standalone().await).await;
        let deaf = shop.start_with([no_binlog()]).await;
        let replica = RedisServer::start().await;
        deaf.cached("a").await;
        if cause == "its link is closed" {
            shop.redis.run::<()>(&["CLIENT", "KILL", "TYPE", "pubsub"]).await;
        } else {
            let primary = shop.redis.address();
            let (host, port) = primary.split_once(':').unwrap();
            replica.run::<()>(&["REPLICAOF", host, port]).await;
        }
        let stops = r#"stockade_chore_failures_total{chore="product_push"}"#;
        eventually(async || deaf.metric(stops).await > 0.0).await;
        write_without_a_push(&shop).await;
        assert_eq!(deaf.name("a").await, "new", "{cause}");
    }
}

#[tokio::test]
async fn a_stalled_pass_over_the_outbox_and_a_late_push_do_not_add_up() {
    let shop = with_old_product(Shop::standalone().await).await;
    let (mysql, through_mysql) = shop.mysql_proxy().await;
    let (redis, through_redis) = shop.redis_proxy().await;
    let api = shop.start_with([no_binlog(), through_mysql, through_redis]).await;
    api.cached("a").await;
    let mut stalled = mysql.trap(POLL, Fate::HoldRequest);
    stalled.sprung().await;
    // Its row of the outbox comes and goes meanwhile.
    write_without_a_push(&shop).await;
    tokio::time::sleep(Duration::from_secs(1)).await;

    let _late = hold_pushes(&redis).await;
    let passes = [0, 1].map(|_| mysql.trap(POLL, Fate::HoldReply));
    drop(stalled);
    for mut pass in passes {
        pass.sprung().await;
    }
    assert_eq!(api.name("a").await, "new");
}

#[tokio::test]
async fn a_row_of_the_outbox_drops_the_copy_whoever_made_its_delete() {
    let shop = with_old_product(Shop::new().await).await;
    let api = shop.start_with([no_binlog()]).await;
    api.cached("a").await;
    let row = "ab".repeat(16);
    let marker = shop.redis.keys("*:product:a").await[0].replace("product:a", "queued:") + &row;
    write_without_a_push(&shop).await;
    shop.redis.run::<()>(&["SET", &marker, "1"]).await;
    shop.sql(&format!("INSERT INTO product_outbox (id, product) VALUES (x'{row}', 'a')")).await;
    eventually(async || api.name("a").await == "new").await;
}

#[tokio::test]
async fn a_row_served_around_the_cache_is_not_followed_by_an_older_copy() {
    let shop = with_old_product(Shop::new().await).await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let api = shop.start_with([no_binlog(), through_proxy]).await;
    api.cached("a").await;
    write_without_a_push(&shop).await;

    let poll = proxy.trap(POLL, Fate::HoldReply);
    eventually(async || api.name("a").await == "new").await;
    drop(poll);
    assert_eq!(api.cached("a").await, "new");
}

#[tokio::test]
async fn without_mysql_what_is_cached_is_still_served() {
    let shop = with_old_product(Shop::new().await).await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let api = shop.start_with([through_proxy]).await;
    api.cached("a").await;
    proxy.cut(true);
    eventually(async || api.degraded().await.as_array().unwrap().contains(&json!("binlog"))).await;
    assert_eq!(api.name("a").await, "old");
    api.product("cold").await.problem(503, "database_unavailable");
    api.put_product("a", "new").await.problem(503, "database_unavailable");
}

#[tokio::test]
async fn a_full_redis_keeps_no_lease_and_holds_up_no_delete() {
    let shop = with_old_product(Shop::new().await).await;
    let api = shop.start_with([no_binlog()]).await;
    api.cached("a").await;
    shop.redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    api.put_product("a", "new").await.is(200);
    assert_eq!(api.name("a").await, "new");
    for key in shop.redis.keys("*:product:a").await {
        assert!(!shop.redis.run::<bool>(&["HEXISTS", &key, "lease"]).await);
    }
    shop.outbox_drained().await;
}
