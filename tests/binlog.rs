//! Changes made straight in SQL reach readers.

use std::cell::Cell;

use sqlx::Executor;

use crate::support::*;

async fn two_products(shop: &Shop, api: &Client) {
    shop.sql("INSERT INTO products (id, name) VALUES ('a', 'old'), ('bystander', 'old')").await;
    eventually(async || api.cached("a").await == "old").await;
    let position = shop.redis.keys("*:binlog").await.remove(0);
    eventually(async || shop.redis.run::<String>(&["GET", &position]).await.contains("offset"))
        .await;
}

/// Makes a change while `id` is cached, and waits until the cache has what is expected.
async fn change(shop: &Shop, api: &Client, sql: &str, id: &str, expected: Value) {
    assert_ne!(api.cached(id).await, expected, "{sql}");
    shop.sql(sql).await;
    // Cached absence would end by itself after nine seconds.
    let took = eventually(async || api.cached(id).await == expected).await;
    assert!(!expected.is_null() || took.as_secs() < 9, "{sql}");
}

async fn is_mariadb(shop: &Shop) -> bool {
    shop.number("SELECT VERSION() LIKE '%MariaDB%'").await == 1
}

async fn generations(api: &Client) -> f64 {
    api.metric("stockade_product_generations_total").await
}

#[tokio::test]
async fn row_changes_invalidate_exactly_their_products() {
    let mysql = MySqlServer::start().await;
    let shop = Shop::on(mysql.url()).await;
    let api = shop.start().await;
    two_products(&shop, &api).await;
    let before = generations(&api).await;

    let compressed =
        if is_mariadb(&shop).await { "DO 1" } else { "SET binlog_transaction_compression = ON" };
    for (n, session) in
        ["DO 1", "SET binlog_row_image = MINIMAL", compressed, "FLUSH LOGS"].into_iter().enumerate()
    {
        let (name, moved) = (format!("name-{n}"), format!("moved-é{n}"));
        let run = async |sql: String, id: &str, name: Value| {
            change(&shop, &api, &format!("{session}; {sql}"), id, name).await
        };
        run(
            format!(
                "UPDATE products SET name = '{name}', description = REPEAT('x', 999) WHERE id = 'a'"
            ),
            "a",
            json!(name),
        )
        .await;
        api.cached(&moved).await;
        run(format!("UPDATE products SET id = '{moved}' WHERE id = 'a'"), "a", Value::Null).await;
        assert!(eventually(async || api.name(&moved).await == name).await.as_secs() < 5);
        run(format!("DELETE FROM products WHERE id = '{moved}'"), &moved, Value::Null).await;
        run(
            "BEGIN; SAVEPOINT s; INSERT INTO products (id, name) VALUES ('a', 'old'); COMMIT"
                .into(),
            "a",
            json!("old"),
        )
        .await;
    }
    assert_eq!(generations(&api).await, before);
    assert_eq!(api.metric("stockade_binlog_restarts_total").await, 0.0);
    assert!(api.get("/readyz").await.is(200)["binlog_lag_seconds"].as_f64().unwrap() < 4.0);
}

#[tokio::test]
async fn what_cannot_be_pinned_on_products_drops_them_all() {
    let mysql = MySqlServer::start().await;
    let shop = Shop::on(mysql.url()).await;
    let api = shop.start().await;
    two_products(&shop, &api).await;
    shop.sql("CREATE VIEW wares AS SELECT * FROM products").await;
    let mut cases = vec![
        ("SET binlog_format = STATEMENT; UPDATE wares SET name = 'as text'", json!("as text")),
        (
            "ALTER TABLE products ADD COLUMN first VARCHAR(9) DEFAULT 'decoy' FIRST; UPDATE products SET name = 'wider'",
            json!("wider"),
        ),
        ("SET binlog_row_image = MINIMAL; UPDATE products SET name = 'minimal'", json!("minimal")),
        (
            "CREATE TABLE fresh LIKE products; INSERT INTO fresh (id, name) VALUES ('a', 'swapped'); RENAME TABLE products TO gone, fresh TO products",
            json!("swapped"),
        ),
    ];
    if is_mariadb(&shop).await {
        cases.push(("SET GLOBAL log_bin_compress = ON; UPDATE products SET name = 'packed', description = REPEAT('x', 999)", json!("packed")));
    }
    cases.push(("TRUNCATE products", Value::Null));
    for (sql, expected) in cases {
        // Lets the last change's second invalidation pass, so that it can't stand in for this one's.
        eventually(async || {
            let before = generations(&api).await;
            crowd(50, |_| api.cached("a")).await;
            generations(&api).await == before
        })
        .await;
        change(&shop, &api, sql, "a", expected).await;
    }
}

#[tokio::test]
async fn a_change_whose_event_comes_before_its_rows_is_not_left_cached() {
    let mysql = MySqlServer::start().await;
    let shop = Shop::on(mysql.url()).await;
    let api = shop.start().await;
    two_products(&shop, &api).await;

    // Both stall a commit after its events are sent: a replica that never answers, and XA.
    let update = "UPDATE products SET name = 'new' WHERE id = 'a'";
    let pushes = api.metric("stockade_product_pushes_total").await;
    let mut stalled = shop.connect().await;
    let finish = if is_mariadb(&shop).await {
        stalled
            .execute(sqlx::AssertSqlSafe(format!(
                "XA START 'x'; {update}; XA END 'x'; XA PREPARE 'x'"
            )))
            .await
            .unwrap();
        drop(stalled);
        "XA COMMIT 'x'"
    } else {
        shop.sql(
            "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'; \
             SET GLOBAL rpl_semi_sync_source_timeout = 60000, GLOBAL rpl_semi_sync_source_enabled = ON",
        )
        .await;
        tokio::spawn(async move { stalled.execute(update).await });
        "SET GLOBAL rpl_semi_sync_source_enabled = OFF"
    };
    eventually(async || api.metric("stockade_product_pushes_total").await > pushes + 2.0).await;
    assert_eq!(api.cached("a").await, "old");
    shop.sql(finish).await;
    eventually(async || api.name("a").await == "new").await;
}

#[tokio::test]
async fn a_link_that_is_cut_or_silent_resumes_from_the_last_commit() {
    let shop = Shop::new().await;
    let (proxy, (_, through_proxy)) = shop.mysql_proxy().await;
    let api = shop.start_with([("STOCKADE_BINLOG", through_proxy)]).await;
    two_products(&shop, &api).await;
    let before = generations(&api).await;

    proxy.cut_at("in the middle");
    let transaction = "BEGIN; UPDATE products SET name = 'cut' WHERE id = 'a'; \
                       INSERT INTO products (id, name) VALUES ('b', 'in the middle'); COMMIT";
    change(&shop, &api, transaction, "a", json!("cut")).await;
    assert!(proxy.has_cut());

    proxy.silence();
    change(&shop, &api, "UPDATE products SET name = 'silent' WHERE id = 'a'", "a", json!("silent"))
        .await;
    assert_eq!(generations(&api).await, before);
}

#[tokio::test]
async fn while_nobody_reads_the_log_the_cache_is_not_believed() {
    let shop = Shop::new().await;
    let (proxy, (_, through_proxy)) = shop.mysql_proxy().await;
    let api = shop.start_with([("STOCKADE_BINLOG", through_proxy)]).await;
    two_products(&shop, &api).await;
    proxy.cut(true);
    eventually(async || api.metric("stockade_binlog_restarts_total").await > 0.0).await;
    assert_eq!(api.cached("a").await, "old");
    shop.sql("UPDATE products SET name = 'new'").await;
    eventually(async || api.name("a").await == "new").await;
    eventually(async || api.degraded().await == json!(["binlog"])).await;
    assert!(api.metric("stockade_binlog_lag_seconds").await > 4.0);
}

#[tokio::test]
async fn a_purged_log_drops_the_cache_and_a_missing_one_stops_the_start() {
    let mut mysql = MySqlServer::start().await;
    let shop = Shop::on(mysql.url()).await;
    let mut api = shop.start().await;
    two_products(&shop, &api).await;
    api.kill().await;
    shop.sql("UPDATE products SET name = 'new'; FLUSH LOGS; FLUSH LOGS").await;
    eventually(async || {
        let mut admin = shop.sql("FLUSH LOGS; PURGE BINARY LOGS TO 'binlog.000004'").await;
        let logs = admin.fetch_all("SHOW BINARY LOGS").await.unwrap();
        sqlx::Row::get::<String, _>(&logs[0], 0) == "binlog.000004"
    })
    .await;
    assert_eq!(shop.start().await.cached("a").await, "new");

    for (option, advice) in
        [("--binlog-format=MIXED", "--binlog-format=ROW"), ("--skip-log-bin", "--log-bin")]
    {
        mysql.restart(&[option]).await;
        let refused =
            String::from_utf8(shop.command(&["serve"]).output().await.unwrap().stderr).unwrap();
        assert!(refused.contains(advice) && refused.contains("STOCKADE_BINLOG=off"), "{refused}");
    }
    assert_eq!(shop.start_with([no_binlog()]).await.name("a").await, "new");
}

#[tokio::test]
async fn one_instance_reads_and_killing_it_leaves_no_stale_product() {
    let shop = Shop::new().await;
    let mut apis = shop.start_two().await;
    two_products(&shop, &apis[0]).await;
    let readers = crowd(2, |n| apis[n].metric("stockade_binlog_reader")).await;
    assert_eq!(readers.iter().sum::<f64>(), 1.0);
    apis.rotate_left(usize::from(readers[1] == 1.0));
    let [reader, heir] = &mut apis;

    let rows: Vec<_> = (0..300).map(|n| format!("('{n}', 'old')")).collect();
    shop.sql(&format!("INSERT INTO products (id, name) VALUES {}", rows.join(","))).await;
    eventually(async || heir.name("0").await == "old").await;
    crowd(300, |n| heir.product(&n.to_string()).into_future()).await;
    let updated = Cell::new(0);
    let updates = async {
        let mut admin = shop.connect().await;
        for n in 0..300 {
            admin
                .execute(sqlx::AssertSqlSafe(format!(
                    "UPDATE products SET name = 'new' WHERE id = '{n}'"
                )))
                .await
                .unwrap();
            updated.set(n);
        }
    };
    tokio::join!(updates, async {
        eventually(async || updated.get() > 50).await;
        reader.kill().await;
    });

    eventually(async || heir.cached("299").await == "new").await;
    for n in 0..300 {
        assert_eq!(heir.cached(&n.to_string()).await, "new");
    }
    assert_eq!(generations(heir).await, 0.0, "it resumed");
    shop.audit().await;
}

#[tokio::test]
async fn one_update_of_very_many_rows_reaches_readers() {
    let mysql = MySqlServer::start().await;
    let shop = Shop::on(mysql.url()).await;
    let api = shop.start().await;
    shop.sql(
        "INSERT INTO products (id, name) WITH RECURSIVE k(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM k WHERE n < 499) \
         SELECT a.n * 500 + b.n, 'old' FROM k AS a, k AS b WHERE a.n < 400",
    )
    .await;
    eventually(async || api.cached("99999").await == "old").await;
    change(&shop, &api, "UPDATE products SET name = 'new'", "99999", json!("new")).await;
    assert!(api.metric("stockade_product_pushes_total").await < 1_000.0, "not one by one");
}
