//! Sentinel and Cluster, while primaries die, hang, and are replaced without being told.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::support::*;

/// Enough names to fall in every shard.
fn names() -> Vec<String> {
    (0..64).map(|n| format!("n{n}")).collect()
}

async fn stock_everywhere(api: &Client) {
    crowd(names().len(), async |n| api.stock(&names()[n], 1_000_000).await).await;
}

async fn buy_one_of_each(api: &Client) {
    let names = names();
    api.cart(&Vec::from_iter(names.iter().map(|sku| (sku.as_str(), 1)))).await.is(201);
}

async fn all_well(api: &Client) {
    eventually(async || api.degraded().await == json!([])).await;
}

async fn carts_and_counts_go_on_through_a_failover(topology: Topology) {
    let mut shop = Shop::with_redis(topology).await;
    let apis = &shop.start_two().await;
    stock_everywhere(&apis[0]).await;
    let (rounds, done) = (&Cell::new(0), &Cell::new(false));
    let shoppers = crowd(2, async |n| {
        while !done.get() {
            buy_one_of_each(&apis[n]).await;
            let (round, counter) = (rounds.replace(rounds.get() + 1), rounds.get() % 64);
            let add = |api: &Client| api.add(&format!("n{counter}"), 1).key(&round.to_string());
            insist(std::slice::from_ref(&apis[n]), 0, add).await.is(200);
        }
    });
    let faults = async {
        eventually(async || rounds.get() > 10).await;
        shop.redis.fail_over().await;
        // Back in use: every shard's gates are made again, wherever it is now.
        shop.redis.run::<()>(&["FLUSHALL"]).await;
        eventually(async || shop.redis.keys("*:gate:*").await.len() == names().len()).await;
        done.set(true);
    };
    tokio::join!(shoppers, faults);

    assert_eq!(apis[1].level("n0").await[3], 1_000_000 - rounds.get());
    eventually(async || {
        let counts = crowd(64, async |n| apis[0].count(&format!("counters/n{n}")).await).await;
        [0, 1].map(|kind| counts.iter().map(|count| count[kind].max(0)).sum::<i64>())
            == [rounds.get(); 2]
    })
    .await;
    shop.audit().await;
}

#[tokio::test]
async fn carts_and_counts_go_on_through_a_failover_of_sentinel() {
    carts_and_counts_go_on_through_a_failover(Topology::Sentinel).await;
}

#[tokio::test]
async fn carts_and_counts_go_on_through_a_failover_in_a_cluster() {
    carts_and_counts_go_on_through_a_failover(Topology::Cluster).await;
}

async fn a_promoted_replica_that_missed_a_delete_is_not_believed(topology: Topology) {
    let mut shop = Shop::with_redis(topology).await;
    let api = shop.start_with([no_binlog()]).await;
    api.put_product("a", "old").await.is(201);
    shop.outbox_drained().await;
    api.cached("a").await;
    let key = shop.redis.keys("*:product:a").await.remove(0);
    let old = shop.redis.primary_of(&key).await;
    let (primary, replica) = (&shop.redis.nodes[old], &shop.redis.nodes[old ^ 1]);
    eventually(async || !replica.run::<Vec<String>>(&["KEYS", "*:product:a"]).await.is_empty())
        .await;

    primary.run::<()>(&["ACL", "SETUSER", "default", "-psync", "-sync"]).await;
    primary.run::<()>(&["CLIENT", "KILL", "TYPE", "replica"]).await;
    api.put_product("a", "new").await.is(200);
    shop.outbox_drained().await;
    // Or the instance would be the first to touch what the replica has.
    api.signal("STOP");
    shop.redis.nodes[old].kill().await;
    shop.redis.replaced(old).await;
    shop.redis.revive().await;
    assert!(shop.redis.run::<String>(&["HGET", &key, "body"]).await.contains("old"));
    api.signal("CONT");
    assert_eq!(api.cached("a").await, "new");
}

#[tokio::test]
async fn a_replica_that_sentinel_promoted_is_not_believed() {
    a_promoted_replica_that_missed_a_delete_is_not_believed(Topology::Sentinel).await;
}

#[tokio::test]
async fn a_replica_that_a_cluster_promoted_is_not_believed() {
    a_promoted_replica_that_missed_a_delete_is_not_believed(Topology::Cluster).await;
}

#[tokio::test]
async fn a_deposed_primary_that_still_takes_writes_is_left() {
    let shop = Shop::with_redis(Topology::Sentinel).await;
    let api = shop.start().await;
    let [old, new] = &shop.redis.nodes[..] else { unreachable!() };
    old.run::<()>(&["ACL", "SETUSER", "default", "-slaveof", "-replicaof"]).await;
    let depose = ["SENTINEL", "FAILOVER", "stockade"];
    eventually(async || shop.redis.sentinels[0].attempt::<()>(&depose).await.is_ok()).await;
    shop.redis.replaced(0).await;

    let scripts = async |node: &RedisNode| {
        node.run::<String>(&["CLIENT", "LIST"]).await.contains("cmd=evalsha")
    };
    eventually(async || scripts(new).await).await;
    api.put_product("a", "new").await.is(201);
    assert_eq!(api.cached("a").await, "new");
    assert!(old.is_primary().await);
    assert_eq!(old.run::<Vec<String>>(&["KEYS", "*:product:a"]).await, [""; 0]);
}

#[tokio::test]
async fn a_primary_is_used_only_while_most_sentinels_vouch_for_it() {
    let mut shop = Shop::with_redis(Topology::Sentinel).await;
    let api = shop.start_with([no_binlog()]).await;
    api.put_product("a", "old").await.is(201);
    shop.redis.sentinels[0].signal("STOP");
    let late = shop.start_with([no_binlog()]).await;
    assert_eq!([api.cached("a").await, late.cached("a").await], ["old", "old"]);

    shop.redis.sentinels[1].signal("STOP");
    eventually(async || api.degraded().await == json!(["redis"])).await;
    eventually(async || api.product("a").await.layer() == "fwd=bypass").await;

    // With a primary that is new to it, others may still be deleting on the old one.
    shop.redis.restart().await;
    let back = Instant::now();
    shop.redis.sentinels[1].signal("CONT");
    eventually(async || api.product("a").await.layer() != "fwd=bypass").await;
    assert!(back.elapsed() >= Duration::from_millis(900));
}

#[tokio::test]
async fn a_cluster_node_that_hangs_is_waited_for_once_and_the_others_stay_in_use() {
    let shop = Shop::with_redis(Topology::Cluster).await;
    shop.redis.run::<()>(&["CONFIG", "SET", "cluster-node-timeout", "60000"]).await;
    let api = shop.start().await;
    stock_everywhere(&api).await;
    eventually(async || {
        buy_one_of_each(&api).await;
        shop.redis.keys("*:gate:*").await.len() == names().len()
    })
    .await;

    let [hung, well, _] = shop.redis.primaries().await[..] else { unreachable!() };
    shop.redis.nodes[hung].signal("STOP");
    buy_one_of_each(&api).await;
    eventually(async || api.degraded().await[0] == "redis").await;
    shop.redis.nodes[well].run::<()>(&["FLUSHALL"]).await;
    let failed_calls = api.metric("stockade_redis_errors_total").await;
    for _ in 0..30 {
        buy_one_of_each(&api).await;
    }
    assert!(api.metric("stockade_redis_errors_total").await - failed_calls < 30.0);
    let gates = async || shop.redis.nodes[well].run::<Vec<String>>(&["KEYS", "*:gate:*"]).await;
    eventually(async || !gates().await.is_empty()).await;

    shop.redis.nodes[hung].signal("CONT");
    all_well(&api).await;
}

#[tokio::test]
async fn a_shard_whose_slot_moves_is_followed_and_heard_on_its_new_node() {
    let shop = Shop::with_redis(Topology::Cluster).await;
    let settings = [no_binlog(), ("STOCKADE_DELETE_DELAY_MS", "0".into())];
    let (writer, reader) =
        tokio::join!(shop.start_with(settings.clone()), shop.start_with(settings));
    writer.put_product("a", "old").await.is(201);
    shop.outbox_drained().await;
    reader.cached("a").await;
    let key = shop.redis.keys("*:product:a").await.remove(0);
    let from = shop.redis.primary_of(&key).await;
    let to = shop.redis.primaries().await.into_iter().find(|&node| node != from).unwrap();
    let (from, to) = (&shop.redis.nodes[from], &shop.redis.nodes[to]);

    let slot = from.run::<i64>(&["CLUSTER", "KEYSLOT", &key]).await.to_string();
    let id = async |node: &RedisNode| node.run::<String>(&["CLUSTER", "MYID"]).await;
    to.run::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(from).await]).await;
    from.run::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(to).await]).await;
    let address = to.address();
    let (host, port) = address.split_once(':').unwrap();
    for key in from.run::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "1000"]).await {
        from.run::<()>(&["MIGRATE", host, port, &key, "0", "30000"]).await;
    }
    writer.put_product("a", "midway").await.is(200);
    assert_eq!(writer.name("a").await, "midway");
    eventually(async || reader.name("a").await == "midway").await;

    for node in [to, from] {
        node.run::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &id(to).await]).await;
    }
    shop.outbox_drained().await;
    assert_eq!(reader.cached("a").await, "midway");
    writer.put_product("a", "new").await.is(200);
    eventually(async || reader.cached("a").await == "new").await;
}

#[tokio::test]
async fn pushes_and_the_audit_reach_every_node_of_a_cluster() {
    let shop = Shop::with_redis(Topology::Cluster).await;
    let (writer, reader) =
        tokio::join!(shop.start_with([no_binlog()]), shop.start_with([no_binlog()]));
    for name in ["old", "new"] {
        crowd(64, |n| writer.put_product(&names()[n], name).into_future()).await;
        shop.outbox_drained().await;
        for id in names() {
            eventually(async || reader.cached(&id).await == name).await;
        }
    }
    shop.sql("UPDATE products SET name = 'unseen'").await;
    let audit = shop.command(&["audit"]).output().await.unwrap();
    let report = String::from_utf8_lossy(&audit.stdout);
    assert!(names().iter().all(|id| report.contains(&format!("`{id}`"))), "{audit:?}");
}

#[tokio::test]
async fn a_url_of_the_wrong_topology_stops_the_start() {
    let (sentinel, cluster) = tokio::join!(
        Shop::with_redis(Topology::Sentinel),
        RedisServer::start_as(Topology::Cluster)
    );
    let [plain, watcher, member] =
        [&sentinel.redis.nodes, &sentinel.redis.sentinels, &cluster.nodes]
            .map(|nodes| nodes[0].address());
    for (url, cause) in [
        (format!("redis://{watcher}"), "needs redis+sentinel://"),
        (format!("redis://{member}"), "needs redis+cluster://"),
        (format!("redis+cluster://{plain}"), "cluster support disabled"),
        (format!("redis+sentinel://{plain}/stockade"), "unknown command"),
        (format!("redis+sentinel://{watcher}/other"), "no primary of that name"),
    ] {
        sentinel.refuses([("STOCKADE_REDIS_URL", url)], cause).await;
    }
    // Any one node leads to the rest, a replica too.
    let seed = format!("redis+cluster://{}", cluster.nodes[1].address());
    sentinel.start_with([("STOCKADE_REDIS_URL", seed)]).await.cached("a").await;
}
