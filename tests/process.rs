//! Starting and stopping.

use crate::support::*;

#[tokio::test]
async fn a_wrong_setting_stops_the_start_with_one_line() {
    let shop = Shop::standalone().await;
    shop.redis.run::<()>(&["ACL", "SETUSER", "shop", "on", ">right", "+@all", "~*"]).await;
    let url = shop.database_url();
    let wrong_password = format!("mysql://stockade:hunter2@{}", url.split_once('@').unwrap().1);
    for (variable, value, cause) in [
        ("DATABASE_URL", None, "required"),
        ("DATABASE_URL", Some("postgres://u:hunter2@127.0.0.1/shop"), "expected mysql://"),
        ("DATABASE_URL", Some("mysql://u:hunter2@127.0.0.1:1/shop"), "refused"),
        ("DATABASE_URL", Some("mysql://u:hunter2@127.0.0.1:1"), "no database"),
        ("DATABASE_URL", Some(&wrong_password), "Access denied"),
        ("DATABASE_URL", Some(&url.replace(&shop.database, "absent")), "Unknown database"),
        ("REDIS_URL", Some("hunter2@127.0.0.1"), "expected redis://"),
        ("REDIS_URL", Some(&format!("redis://shop:hunter2@{}", shop.redis.address())), "password"),
        ("API_KEYS", None, "required"),
        ("API_KEYS", Some(","), "at least one"),
        ("API_KEYS", Some("hunter2"), "16 or more"),
        ("LISTEN", Some("8080"), "host:port"),
        ("LISTEN", Some(&shop.redis.address()), "in use"),
        ("BINLOG", Some("yes"), "expected on, off"),
        ("CDC_SECRET", Some("hunter2"), "base64"),
        ("HOLD_SECONDS", Some("0"), "from 1 to"),
    ] {
        let (variable, mut command) = (format!("STOCKADE_{variable}"), shop.command(&["serve"]));
        match value {
            Some(value) => command.env(&variable, value),
            None => command.env_remove(&variable),
        };
        let output = command.output().await.unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), message.lines().count()), (Some(2), 1), "{message}");
        assert!(message.contains(&variable) && message.contains(cause), "{message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[tokio::test]
async fn it_starts_degraded_without_redis() {
    let mut shop = Shop::new().await;
    shop.redis.kill().await;
    let api = shop.start().await;
    assert_eq!(api.degraded().await[0], "redis");
    api.stock("a", 1).await;
    api.deduct("a", 1).await.is(201);
    shop.redis.restart().await;
    eventually(async || api.degraded().await == json!([])).await;
}

#[tokio::test]
async fn an_account_that_may_not_migrate_serves_once_someone_else_has() {
    let shop = Shop::new().await;
    let (user, database) = (&shop.database[20..], &shop.database);
    shop.sql(&format!(
        "CREATE USER '{user}' IDENTIFIED BY 'pw'; \
         GRANT SELECT, INSERT, UPDATE, DELETE ON {database}.* TO '{user}'"
    ))
    .await;
    let url = shop.database_url();
    let limited =
        ("STOCKADE_DATABASE_URL", format!("mysql://{user}:pw@{}", url.split_once('@').unwrap().1));
    let refused = shop.command(&["serve"]).envs([limited.clone()]).output().await.unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("can't migrate"));

    assert!(shop.command(&["migrate"]).status().await.unwrap().success());
    let refused = shop.command(&["serve"]).envs([limited.clone()]).output().await.unwrap();
    let grant = format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '{user}'@'%'");
    assert!(String::from_utf8_lossy(&refused.stderr).contains(&grant), "{refused:?}");

    shop.start_with([limited.clone(), no_binlog()]).await.stock("a", 1).await;
    shop.start_with([limited, ("STOCKADE_BINLOG", url)]).await.stock("b", 1).await;
}

#[tokio::test]
async fn sigterm_finishes_accepted_work() {
    let shop = Shop::new().await;
    let (proxy, through_proxy) = shop.mysql_proxy().await;
    let mut api = shop.start_with([through_proxy]).await;
    api.stock("a", 1).await;

    let mut commit = proxy.trap("INSERT INTO ledger_commits", Fate::HoldRequest);
    let sale = api.deduct("a", 1).spawn();
    commit.sprung().await;
    api.signal("TERM");
    eventually(async || api.get("/readyz").attempt().await.is_none_or(|reply| reply.status == 503))
        .await;
    drop(commit);
    sale.await.unwrap().unwrap().is(201);
    assert!(api.exited().await.success());
}

#[tokio::test]
async fn a_command_that_only_reads_leaves_an_older_schema_alone() {
    let shop = Shop::new().await;
    assert!(shop.command(&["migrate"]).status().await.unwrap().success());
    shop.sql("DROP TABLE products, product_outbox; DELETE FROM _sqlx_migrations WHERE version = 4")
        .await;
    let export = async || shop.command(&["export", "stock"]).output().await.unwrap();
    assert!(String::from_utf8(export().await.stderr).unwrap().contains("`stockade migrate`"));
    assert_eq!(shop.number("SELECT MAX(version) FROM _sqlx_migrations").await, 3);

    assert!(shop.command(&["migrate"]).status().await.unwrap().success());
    assert!(export().await.status.success());
}
