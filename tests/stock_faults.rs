//! Stock while instances, Redis, MySQL and the links between them fail.

use std::cell::Cell;
use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sqlx::{Connection, MySqlConnection};

use crate::support::*;

/// Sells `units` of `a` to buyers who retry with their keys, and runs `faults` meanwhile. Then
/// checks that the winners are exactly those who were told so.
async fn sale(
    shop_url: &str,
    apis: &[Client],
    units: usize,
    faults: impl AsyncFnOnce(&Cell<usize>),
) {
    apis[0].stock("a", units as i64).await;
    let sold = &Cell::new(0_usize);
    let buyers = crowd(100, |buyer| async move {
        let mut won = Vec::<Vec<u8>>::new();
        loop {
            let key = format!("{buyer}-{}", won.len());
            let reply = insist(apis, buyer, |api| api.deduct("a", 1).key(&key)).await;
            if reply.status != 201 {
                reply.problem(409, "insufficient_stock");
                return won;
            }
            won.push(key.into_bytes());
            sold.set(sold.get() + 1);
        }
    });
    let (won, ()) = tokio::join!(buyers, faults(sold));

    let mut mysql = MySqlConnection::connect(shop_url).await.unwrap();
    let stored: Vec<Vec<u8>> =
        sqlx::query_scalar("SELECT id FROM reservations").fetch_all(&mut mysql).await.unwrap();
    assert_eq!(sold.get(), units);
    assert!(BTreeSet::from_iter(stored) == BTreeSet::from_iter(won.concat()));
}

async fn past(sold: &Cell<usize>, count: usize) {
    eventually(async || sold.get() >= count).await;
}

async fn sale_with_a_kill_and_a_wipe(scramble: bool) {
    let shop = Shop::new().await;
    let [mut one, two] = shop.start_two().await;
    let apis = [one.client.clone(), two.client.clone()];
    let address = one.url.trim_start_matches("http://").to_owned();
    sale(&shop.database_url(), &apis, 10_000, async |sold| {
        let faults = async {
            past(sold, 2_000).await;
            one.kill().await;
            past(sold, 3_000).await;
            shop.redis.run::<()>(&["FLUSHALL"]).await;
            one = shop.start_with([("STOCKADE_LISTEN", address)]).await;
        };
        let mut random = StdRng::seed_from_u64(7);
        let scrambling = eventually(async || {
            for gate in shop.redis.keys("*:gate:*").await.iter().filter(|_| scramble) {
                let number = random.random_range(-5..20_000).to_string();
                let values = [&number, "0", "1e3", "99999999999999999999999", "soon", ""];
                match values.get(random.random_range(0..=values.len())) {
                    Some(value) => shop.redis.run::<()>(&["SET", gate, value]).await,
                    None => {
                        let script = "redis.call('DEL', KEYS[1]) redis.call('LPUSH', KEYS[1], 1)";
                        shop.redis.run::<()>(&["EVAL", script, "1", gate]).await;
                    }
                }
            }
            sold.get() >= 10_000
        });
        tokio::join!(faults, scrambling);
    })
    .await;
    assert_eq!(two.level("a").await, [0; 4]);
    shop.audit().await;
}

#[tokio::test]
async fn ten_thousand_units_are_sold_exactly_through_a_kill_and_a_wipe() {
    sale_with_a_kill_and_a_wipe(false).await;
}

#[tokio::test]
async fn ten_thousand_units_are_sold_exactly_through_a_gate_full_of_nonsense() {
    sale_with_a_kill_and_a_wipe(true).await;
}

#[tokio::test]
async fn no_fault_of_redis_fails_a_request_or_resells_a_unit() {
    let mut shop = Shop::new().await;
    let api = &shop.start().await;
    api.stock("a", 1_000_000).await;
    let (sold, done) = (&Cell::new(0), &Cell::new(false));
    let buyers = crowd(20, |_| async {
        while !done.get() {
            api.deduct("a", 1).await.is(201);
            sold.set(sold.get() + 1);
        }
    });
    let faults = async {
        let selling = async || past(sold, sold.get() + 200).await;
        let redis = &mut shop.redis;
        for command in [
            &["SAVE"][..],
            &["SCRIPT", "FLUSH"],
            &["FLUSHALL"],
            &["CONFIG", "SET", "maxmemory", "1"],
        ] {
            selling().await;
            redis.run::<()>(command).await;
        }
        selling().await;
        redis.signal("STOP");
        selling().await;
        assert_eq!(api.degraded().await[0], "redis");
        redis.restart().await;
        eventually(async || api.degraded().await == json!([])).await;
        selling().await;
        done.set(true);
    };
    tokio::join!(buyers, faults);

    let left = 1_000_000 - sold.get() as i64;
    api.deduct("a", left).await.is(201);
    shop.redis.restart().await;
    eventually(async || api.degraded().await == json!([])).await;
    api.deduct("a", 1).await.problem(409, "insufficient_stock");
    shop.audit().await;
}

#[tokio::test]
async fn a_crash_of_mysql_loses_no_acknowledged_sale() {
    let mut mysql = MySqlServer::start().await;
    let shop = Shop::on(mysql.url()).await;
    let api = shop.start().await;
    sale(&shop.database_url(), std::slice::from_ref(&api), 5_000, async |sold| {
        past(sold, 500).await;
        mysql.kill().await;
        eventually(async || api.degraded().await[0] == "mysql").await;
        api.deduct("a", 1).await.problem(503, "database_unavailable");
        api.get("/v1/stock/a").await.problem(503, "database_unavailable");
        mysql.restart(&[]).await;
    })
    .await;
    shop.audit().await;
}

#[tokio::test]
async fn units_taken_at_the_gate_by_an_instance_that_dies_can_still_be_bought() {
    let shop = Shop::standalone().await;
    let (proxy, through_proxy) = shop.redis_proxy().await;
    let (mut doomed, other) = (shop.start_with([through_proxy]).await, shop.start().await);
    other.stock("a", 2).await;
    doomed.deduct("a", 1).await.is(201);

    // The admit script's key and arguments: the size of a crowd, and one unit.
    let mut taken = proxy.trap("gate:7:default:a\r\n$2\r\n32\r\n$1\r\n1\r\n", Fate::HoldReply);
    let _unanswered = doomed.deduct("a", 1).spawn();
    taken.sprung().await;
    doomed.kill().await;
    other.deduct("a", 1).await.is(201);
}

#[tokio::test]
async fn a_commit_in_doubt_takes_effect_once_even_without_a_key() {
    let shop = Shop::new().await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let api = shop.start_with([through_proxy]).await;
    api.stock("a", 0).await;
    for (expected, fate) in (1..).zip([Fate::LoseReply, Fate::LoseRequest, Fate::DeliverLate]) {
        let mut commit = proxy.trap("INSERT INTO ledger_commits", fate);
        let mut asked = proxy.trap("INSERT IGNORE INTO ledger_commits", Fate::HoldReply);
        let reply = api.post("/v1/stock/a/adjustments", json!({"delta": 1})).spawn();
        commit.sprung().await;
        asked.sprung().await;
        drop((commit, asked));
        assert_eq!(reply.await.unwrap().unwrap().is(200)["on_hand"], expected);
        assert_eq!(api.level("a").await[0], expected);
    }
    shop.audit().await;
}

#[tokio::test]
async fn a_link_to_mysql_that_was_cut_comes_back_by_itself() {
    let shop = Shop::new().await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let api = shop.start_with([through_proxy]).await;
    api.stock("a", 2).await;
    api.deduct("a", 1).await.is(201);
    proxy.cut(true);
    eventually(async || api.degraded().await[0] == "mysql").await;
    proxy.cut(false);
    eventually(async || api.degraded().await == json!([])).await;
    api.deduct("a", 1).await.is(201);
}

#[tokio::test]
async fn the_sweep_after_a_failed_one_frees_the_hold() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 1).await;
    shop.sql("ALTER TABLE reservations ADD CONSTRAINT poison CHECK (status <> 'expired')").await;
    api.hold("h", "a", 1, 1).await.is(201);
    eventually(async || api.log().contains("poison")).await;
    assert_eq!(api.level("a").await, [1, 1, 0, 0]);

    shop.sql("ALTER TABLE reservations DROP CONSTRAINT poison").await;
    eventually(async || api.level("a").await == [1, 0, 0, 1]).await;
}
