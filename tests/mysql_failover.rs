//! MySQL restarts, hangs, and gives way to a replica, while the service keeps running.

use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::support::*;

/// One address for whichever server is named. Like a DNS name, it leaves open links where they are.
async fn address_for(server: watch::Receiver<String>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let server = server.borrow().clone();
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?)
                    .await
            });
        }
    });
    address
}

/// Sells a unit, counts it and reads a change made in SQL, for the `round`th time.
async fn everything_works(shop: &Shop, api: &Client, round: i64) {
    let (apis, key) = (std::slice::from_ref(api), round.to_string());
    insist(apis, 0, |api| api.deduct("a", 1).key(&key)).await.is(201);
    insist(apis, 0, |api| api.add("sales", 1).key(&key)).await.is(200);
    assert_eq!(shop.number("SELECT COUNT(*) FROM reservations").await, round);
    assert_eq!(api.level("a").await[0], 100 - round);
    eventually(async || api.count("counters/sales").await == [round; 2]).await;
    eventually(async || api.degraded().await == json!([])).await;
    // Twice, since the first may be found by a drop of the whole cache.
    for name in [format!("{round}"), format!("{round} again")] {
        api.cached("a").await;
        shop.sql(&format!("REPLACE INTO products (id, name) VALUES ('a', '{name}')")).await;
        eventually(async || api.cached("a").await == name).await;
    }
}

#[tokio::test]
async fn a_promoted_replica_takes_over_from_a_primary_that_is_read_only_or_hung_or_dead() {
    let mut old = MySqlServer::start().await;
    let server = watch::Sender::new(old.address());
    let mut replicas = vec![old.start_replica().await];
    for _ in 0..2 {
        replicas.push(replicas.last().unwrap().start_replica().await);
    }
    let mut shop = Shop::on(old.url()).await;
    let url = shop.database_url().replace(&old.address(), &address_for(server.subscribe()).await);
    let api = shop.start_with([("STOCKADE_DATABASE_URL", url)]).await;
    api.stock("a", 100).await;
    everything_works(&shop, &api, 1).await;

    for ((round, fate), new) in (2..).zip(["read-only", "hung", "dead"]).zip(replicas) {
        new.catch_up_with(&old).await;
        match fate {
            // The account may write all the same, so no error gives the demotion away.
            "read-only" => old.sql("SET GLOBAL read_only = ON").await,
            "hung" => old.signal("STOP"),
            _ => old.kill().await,
        }
        eventually(async || api.degraded().await[0] == "mysql").await;
        api.get("/v1/stock/a").await.problem(503, "database_unavailable");
        new.promote().await;
        server.send_replace(new.address());
        shop.server_url = new.url();
        everything_works(&shop, &api, round).await;
        old = new;
    }
    shop.audit().await;
}

#[tokio::test]
async fn a_restart_is_survived_and_a_hang_fails_requests_as_an_outage_does() {
    let mut mysql = MySqlServer::start().await;
    let shop = Shop::on(mysql.url()).await;
    let api = shop.start().await;
    api.stock("a", 100).await;
    everything_works(&shop, &api, 1).await;
    mysql.restart(&[]).await;
    everything_works(&shop, &api, 2).await;

    // An audit's scan may take ten minutes, and must not wait them out.
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let auditor = shop.start_with([through_proxy]).await;
    let mut scan = proxy.trap("COUNT(*) FROM stock_levels", Fate::HoldRequest);
    let audit = auditor.post("/v1/audits", json!({})).spawn();
    scan.sprung().await;
    mysql.signal("STOP");
    let requests = crowd(2_560, |n| match n % 4 {
        0 => api.deduct("absent", 1).into_future(),
        1 => api.get("/v1/stock/a").into_future(),
        2 => api.put_product("b", "b").into_future(),
        _ => api.product("cold").into_future(),
    });
    assert_eq!(with_status(&requests.await, 503), 2_560);
    let audit = tokio::time::timeout(Duration::from_secs(20), audit).await;
    audit.unwrap().unwrap().unwrap().problem(503, "database_unavailable");

    drop(scan);
    mysql.signal("CONT");
    everything_works(&shop, &api, 3).await;
    shop.audit().await;
}

#[tokio::test]
async fn a_setting_that_can_lose_a_commit_stops_the_start_unless_it_is_allowed_by_name() {
    let mut mysql = MySqlServer::start().await;
    let shop = Shop::on(mysql.url()).await;
    let api = shop.start().await;
    let allow = |names: &str| [("STOCKADE_ALLOW_UNSAFE", names.to_owned())];

    mysql.sql("SET GLOBAL sync_binlog = 0").await;
    shop.refuses([], "sync_binlog is 0").await;
    shop.refuses(allow("innodb_flush_log_at_trx_commit"), "STOCKADE_ALLOW_UNSAFE=sync_binlog")
        .await;
    shop.refuses(allow("all"), "STOCKADE_ALLOW_UNSAFE").await;
    eventually(async || api.degraded().await == json!(["mysql_durability"])).await;

    mysql.sql("SET GLOBAL innodb_flush_log_at_trx_commit = 2").await;
    shop.refuses(allow("sync_binlog"), "innodb_flush_log_at_trx_commit is 2").await;
    shop.start_with(allow("sync_binlog,innodb_flush_log_at_trx_commit")).await.stock("a", 1).await;

    mysql.sql("SET GLOBAL read_only = ON").await;
    shop.refuses([], "read-only").await;
    mysql.restart(&["--skip-log-bin", "--sync-binlog=0"]).await;
    shop.start_with([no_binlog()]).await.stock("b", 1).await;
}
