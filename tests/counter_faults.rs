//! Likes and counters while instances, Redis, MySQL and the links between them fail.

use std::cell::Cell;

use crate::counters::stall_flushes;
use crate::support::*;

const COUNTS: usize = 5;

/// Likes, unlikes and keyed increments from clients that retry, while `fault` happens between two
/// stretches of traffic. Afterwards every total must be what was acknowledged.
async fn under_load(apis: &[Client], fault: impl AsyncFnOnce(&dyn Fn() -> usize)) {
    let (calls, done) = (&Cell::new(0), &Cell::new(false));
    let clients = crowd(30, |client| async move {
        let (mut added, mut likes) = (0, [false; 3]);
        while !done.get() {
            let (name, user) = (format!("c{}", client % COUNTS), added as usize % likes.len());
            let key = format!("{client}-{added}");
            insist(apis, client + user, |api| api.add(&name, 1).key(&key)).await.is(200);
            added += 1;
            likes[user] = added % 7 < 4;
            insist(apis, client + user, |api| {
                api.like(&name, &format!("{client}-{user}"), likes[user])
            })
            .await
            .is(200);
            calls.set(calls.get() + 1);
        }
        (added, likes.iter().filter(|liked| **liked).count() as i64)
    });
    let (acknowledged, ()) = tokio::join!(clients, async {
        more_traffic(&|| calls.get()).await;
        fault(&|| calls.get()).await;
        more_traffic(&|| calls.get()).await;
        done.set(true);
    });

    let api = apis.last().unwrap();
    for n in 0..COUNTS {
        let own = acknowledged.iter().skip(n).step_by(COUNTS);
        let (added, likes) = own.fold((0, 0), |sum, (added, likes)| (sum.0 + added, sum.1 + likes));
        eventually(async || api.count(&format!("counters/c{n}")).await == [added, added]).await;
        eventually(async || api.count(&format!("likes/c{n}")).await == [likes, likes]).await;
    }
}

async fn more_traffic(calls: &dyn Fn() -> usize) {
    let goal = calls() + 500;
    eventually(async || calls() > goal).await;
}

fn clients(instances: &[Instance; 2]) -> [Client; 2] {
    instances.each_ref().map(|instance| instance.client.clone())
}

#[tokio::test]
async fn a_killed_instance_loses_nothing() {
    let shop = Shop::new().await;
    let mut apis = shop.start_two().await;
    under_load(&clients(&apis), async |calls| {
        // So that it surely dies with changes that only it and Redis have.
        let _stalled = stall_flushes(&shop).await;
        more_traffic(calls).await;
        apis[0].kill().await;
    })
    .await;
    assert!(apis[1].metric("stockade_counter_claimed_entries_total").await > 0.0);
    shop.audit().await;
}

#[tokio::test]
async fn a_wiped_redis_loses_nothing() {
    let shop = Shop::new().await;
    let apis = shop.start_two().await;
    under_load(&clients(&apis), async |calls| {
        for _ in 0..3 {
            shop.redis.run::<()>(&["FLUSHALL"]).await;
            more_traffic(calls).await;
        }
    })
    .await;
    shop.audit().await;
}

#[tokio::test]
async fn a_redis_back_from_an_old_snapshot_counts_nothing_twice() {
    let mut shop = Shop::new().await;
    let apis = shop.start_two().await;
    under_load(&clients(&apis), async |calls| {
        // The snapshot has entries that MySQL gets afterwards, an unkeyed one among them.
        let stalled = stall_flushes(&shop).await;
        apis[0].add("unkeyed", 1).await.is(200);
        shop.redis.run::<()>(&["SAVE"]).await;
        drop(stalled);
        eventually(async || apis[0].count("counters/unkeyed").await == [1, 1]).await;
        more_traffic(calls).await;
        shop.redis.kill().await;
        more_traffic(calls).await;
        shop.redis.restart().await;
        eventually(async || apis[1].degraded().await == json!([])).await;
    })
    .await;
    for journal in shop.redis.keys("*:journal").await {
        eventually(async || shop.redis.run::<i64>(&["XLEN", &journal]).await == 0).await;
    }
    assert_eq!(apis[0].count("counters/unkeyed").await, [1, 1]);
    shop.audit().await;
}

#[tokio::test]
async fn evicted_keys_lose_nothing() {
    let shop = Shop::new().await;
    let apis = shop.start_two().await;
    under_load(&clients(&apis), async |calls| {
        for kind in
            ["counter:*", "likes:*", "vote:*", "receipt:*", "journal", "writer:*", "flushed"]
        {
            for key in shop.redis.keys(&format!("*}}:{kind}")).await.iter().rev().take(30) {
                shop.redis.run::<()>(&["DEL", key]).await;
            }
        }
        shop.redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
        more_traffic(calls).await;
        shop.redis.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]).await;
    })
    .await;
    shop.audit().await;
}

#[tokio::test]
async fn ten_seconds_without_mysql_lose_nothing() {
    let mut mysql = MySqlServer::start().await;
    let shop = Shop::on(mysql.url()).await;
    let apis = shop.start_two().await;
    apis[0].add("idle", 1).await.is(200);
    under_load(&clients(&apis), async |_| {
        mysql.kill().await;
        tokio::time::sleep(std::time::Duration::from_secs(10)).await;
        assert_eq!(apis[1].add("idle", 1).await.is(200)["count"], 2, "Redis can answer this alone");
        apis[1].add("cold", 1).await.problem(503, "database_unavailable");
        mysql.restart(&[]).await;
    })
    .await;
    eventually(async || apis[0].count("counters/idle").await == [2, 2]).await;
    shop.audit().await;
}

#[tokio::test]
async fn a_flush_that_fails_or_is_in_doubt_counts_once() {
    let shop = Shop::new().await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let mut api = shop.start_with([through_proxy]).await;
    for (total, fate) in [(1, Fate::LoseRequest), (2, Fate::LoseReply)] {
        let mut commit = proxy.trap("UPDATE counter_flushes", fate);
        api.add("a", 1).await.is(200);
        commit.sprung().await;
        eventually(async || {
            api.degraded().await == json!([])
                && shop.number("SELECT version FROM counter_flushes").await >= 2 * total - 1
        })
        .await;
        assert_eq!(api.count("counters/a").await, [total, total]);
    }

    // A crash just after the commit leaves the entry in the journal.
    let mut commit = proxy.trap("UPDATE counter_flushes", Fate::HoldReply);
    api.add("a", 1).await.is(200);
    commit.sprung().await;
    api.kill().await;
    let api = shop.start().await;
    let journal = shop.redis.keys("*:journal").await.remove(0);
    eventually(async || shop.redis.run::<i64>(&["XLEN", &journal]).await == 0).await;
    assert_eq!(api.count("counters/a").await, [3, 3]);
}

#[tokio::test]
async fn a_script_whose_reply_is_lost_counts_once() {
    let shop = Shop::standalone().await;
    let (proxy, through_proxy) = shop.redis_proxy().await;
    let api = shop.start_with([through_proxy]).await;
    api.add("a", 1).await.is(200);
    let _lost = proxy.trap(r#"["add",1,7]"#, Fate::LoseReply);
    assert_eq!(api.add("a", 7).await.is(200)["count"], 8);
    let journal = shop.redis.keys("*:journal").await.remove(0);
    eventually(async || shop.redis.run::<i64>(&["XLEN", &journal]).await == 0).await;
    assert_eq!(api.count("counters/a").await, [8, 8]);
}

#[tokio::test]
async fn a_writer_fills_the_gap_that_a_claimer_passed() {
    let shop = Shop::new().await;
    let (slow, other) = (shop.start().await, shop.start().await);
    let stalled = stall_flushes(&shop).await;
    slow.add("a", 1).await.is(200);
    shop.redis.run::<()>(&["FLUSHALL"]).await;
    slow.add("a", 10).await.is(200);
    slow.signal("STOP");
    drop(stalled);
    eventually(async || other.count("counters/a").await[1] == 10).await;
    slow.signal("CONT");
    eventually(async || other.count("counters/a").await == [11, 11]).await;
}

#[tokio::test]
async fn a_key_that_redis_lost_still_counts_once() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.add("a", 1).key("flushed").await.is(200);
    eventually(async || api.count("counters/a").await == [1, 1]).await;
    let stalled = stall_flushes(&shop).await;
    api.add("a", 10).key("pending").await.is(200);
    shop.redis.run::<()>(&["FLUSHALL"]).await;

    assert!(api.add("a", 1).key("flushed").await.replayed());
    api.add("a", 2).key("flushed").await.problem(422, "idempotency_key_reused");
    api.add("a", 10).key("pending").await.is(200);
    api.add("a", 100).await.is(200);
    drop(stalled);
    eventually(async || api.count("counters/a").await == [111, 111]).await;
}

#[tokio::test]
async fn a_count_that_is_only_read_recovers_from_an_old_snapshot() {
    let mut shop = Shop::new().await;
    let api = shop.start().await;
    api.like("a", "ada", true).await.is(200);
    eventually(async || api.count("likes/a").await == [1, 1]).await;
    shop.redis.run::<()>(&["SAVE"]).await;
    api.like("a", "ada", false).await.is(200);
    eventually(async || api.count("likes/a").await == [0, 0]).await;
    shop.redis.restart().await;
    eventually(async || {
        api.metric("stockade_redis_errors_total").await > 0.0 || api.log().contains("recovered")
    })
    .await;
    eventually(async || api.degraded().await == json!([])).await;

    assert_eq!(api.get("/v1/likes/a?user=ada").await.is(200)["liked"], false);
    eventually(async || api.count("likes/a").await == [0, 0]).await;
}

#[tokio::test]
async fn sigterm_flushes_before_it_exits() {
    let shop = Shop::new().await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let mut api = shop.start_with([through_proxy]).await;
    // The regular flush never gets through, so only the last one can store this.
    let mut regular = proxy.trap("FROM counter_flushes", Fate::HoldRequest);
    api.add("a", 5).await.is(200);
    regular.sprung().await;
    api.signal("TERM");
    assert!(api.exited().await.success());
    assert_eq!(shop.number("SELECT count FROM counts").await, 5);
}

#[tokio::test]
async fn a_full_backlog_refuses_writes_and_keeps_what_it_accepted() {
    let shop = Shop::new().await;
    let api = shop.start_with([("STOCKADE_COUNTER_BACKLOG", "20".into())]).await;
    let stalled = stall_flushes(&shop).await;
    for _ in 0..20 {
        api.add("a", 1).await.is(200);
    }
    api.add("a", 1).await.problem(503, "overloaded");
    assert_eq!(api.count("counters/a").await, [20, 0]);
    eventually(async || api.metric("stockade_counter_backlog").await == 20.0).await;
    assert!(api.metric("stockade_counter_flush_lag_seconds").await > 0.0);
    drop(stalled);
    eventually(async || api.add("a", 1).await.status == 200).await;
    eventually(async || api.count("counters/a").await == [21, 21]).await;
}

#[tokio::test]
async fn a_like_that_reaches_redis_late_does_not_outlive_its_unlike() {
    let shop = Shop::standalone().await;
    let (proxy, through_proxy) = shop.redis_proxy().await;
    let api = shop.start_with([through_proxy]).await;
    api.like("a", "alan", true).await.is(200);
    let late = proxy.trap(r#""ada",true]"#, Fate::DeliverLate);
    api.like("a", "ada", true).await.is(200);
    shop.redis.signal("STOP");
    api.like("a", "ada", false).await.is(200);
    shop.redis.signal("CONT");
    drop(late);
    eventually(async || {
        shop.redis.keys("*:vote:*ada").await.len() == 1 && api.degraded().await == json!([])
    })
    .await;

    let settled = json!({"item": "a", "count": 1, "liked": false});
    eventually(async || api.get("/v1/likes/a?user=ada").await.body == settled).await;
    assert_eq!(
        shop.redis.keys("*:vote:*ada").await.len(),
        1,
        "it was overruled, and did not just expire"
    );
}

#[tokio::test]
async fn a_vote_that_is_flushed_ahead_of_the_one_before_it_leaves_the_count_right() {
    let shop = Shop::new().await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let (slow, quick) = tokio::join!(shop.start_with([through_proxy]), shop.start());
    // Both flushes wait, so that neither vote is stored before the other is cast.
    let mut slow_flush = proxy.trap("counter_flushes", Fate::HoldRequest);
    let stalled = stall_flushes(&shop).await;
    slow.like("a", "ada", true).await.is(200);
    slow_flush.sprung().await;
    assert_eq!(quick.like("a", "ada", false).await.is(200)["count"], 0);
    drop(stalled);

    eventually(async || {
        let mut entries = 0;
        for journal in shop.redis.keys("*:journal").await {
            entries += shop.redis.run::<i64>(&["XLEN", &journal]).await;
        }
        assert_eq!(quick.get("/v1/likes/a").await.is(200)["count"], 0);
        entries == 0
    })
    .await;
}
