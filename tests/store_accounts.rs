//! TLS to both stores, as accounts that have only what the operations page grants them.

use crate::support::*;

const OPERATIONS: &str = include_str!("../docs/operations.md");

/// The words of the page's command that starts so. It ends at a blank line or a fence.
fn documented(start: &str) -> Vec<&'static str> {
    let command = &OPERATIONS[OPERATIONS.find(start).unwrap()..];
    let lines = command.lines().take_while(|line| !line.is_empty() && !line.starts_with("```"));
    lines.flat_map(str::split_whitespace).filter(|word| *word != "\\").collect()
}

async fn use_everything(shop: &Shop, api: &Client) {
    api.stock("a", 5).await;
    api.stock("b", 5).await;
    api.cart(&[("a", 1), ("b", 1)]).await.is(201);
    api.like("a", "ada", true).await.is(200);
    api.add("views", 1).key("first").await.is(200);
    eventually(async || api.count("counters/views").await == [1, 1]).await;
    api.put_product("a", "old").await.is(201);
    shop.outbox_drained().await;
    assert_eq!(api.cached("a").await, "old");
    shop.sql("UPDATE products SET name = 'new'").await;
    eventually(async || api.cached("a").await == "new").await;
    api.post("/v1/audits", json!({"repair": true})).await.is(200);
}

async fn redis_over_tls_with_least_privilege(topology: Topology) {
    let (mut shop, certificates) = (Shop::standalone().await, Certificates::make());
    shop.redis = RedisServer::start_with_tls(topology, Some(&certificates)).await;
    shop.redis.run::<()>(&documented("ACL SETUSER stockade ")).await;
    let mut options = certificates.url_options();
    for sentinel in &shop.redis.sentinels {
        sentinel.run::<()>(&documented("ACL SETUSER stockade-watch ")).await;
    }
    if topology == Topology::Sentinel {
        options += "&sentinel-user=stockade-watch&sentinel-password=SECRET";
    }
    let url = format!("{}?{options}", shop.redis.url().replace("://", "://stockade:PASSWORD@"));
    let setting = |url: String| [("STOCKADE_REDIS_URL", url)];

    let api = shop.start_with(setting(url.clone())).await;
    use_everything(&shop, &api).await;
    for node in shop.redis.nodes.iter().chain(&shop.redis.sentinels) {
        assert_eq!(node.run::<Vec<redis::Value>>(&["ACL", "LOG"]).await, []);
    }
    let primary = &shop.redis.nodes[shop.redis.primaries().await[0]];
    assert!(primary.run::<String>(&["CLIENT", "LIST"]).await.contains("user=stockade "));

    shop.refuses(setting(url.replace("PASSWORD", "wrong")), "password").await;
    if topology == Topology::Sentinel {
        shop.refuses(setting(url.replace("SECRET", "wrong")), "password").await;
    }
    let stranger = Certificates::make();
    let other_authority = url.replace(&certificates.files()[0], &stranger.files()[0]);
    shop.refuses(setting(other_authority), "certificate").await;
}

#[tokio::test]
async fn one_redis_is_used_over_tls_with_least_privilege() {
    redis_over_tls_with_least_privilege(Topology::Standalone).await;
}

#[tokio::test]
async fn sentinel_is_used_over_tls_with_least_privilege() {
    redis_over_tls_with_least_privilege(Topology::Sentinel).await;
}

#[tokio::test]
async fn a_cluster_is_used_over_tls_with_least_privilege() {
    redis_over_tls_with_least_privilege(Topology::Cluster).await;
}

/// Some commands run only after a fault, which the tests above don't cause.
#[test]
fn the_documented_redis_user_may_run_every_command_in_the_scripts() {
    let rules = documented("ACL SETUSER stockade ");
    let list = |folder| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut calls = 0;
    for script in list(concat!(env!("CARGO_MANIFEST_DIR"), "/lua").into()).flat_map(list) {
        for call in std::fs::read_to_string(&script).unwrap().split("call('").skip(1) {
            let rule = format!("+{}", call.split('\'').next().unwrap().to_lowercase());
            assert!(
                rules.iter().any(|it| it.split('|').next() == Some(&rule)),
                "{script:?} needs {rule}"
            );
            calls += 1;
        }
    }
    assert!(calls > 0);
}

#[tokio::test]
async fn mysql_is_used_over_tls_with_least_privilege() {
    let (mut mysql, certificates) = (MySqlServer::start().await, Certificates::make());
    let options = certificates.url_options().replace("ssl-", "--ssl-");
    mysql.restart(&Vec::from_iter(options.split('&'))).await;
    let shop = Shop::on(mysql.url()).await;
    // The client's certificate too, which shows that the binlog reader is given it.
    let grants = documented("CREATE USER").join(" ").replace("REQUIRE SSL", "REQUIRE X509");
    shop.sql(&grants.replace("stockade.*", &format!("{}.*", shop.database))).await;
    let url = |user: &str, certificates: &Certificates| {
        let (address, options) = (mysql.address(), certificates.url_options());
        let url = format!(
            "mysql://{user}:PASSWORD@{address}/{}?ssl-mode=verify_identity&{options}",
            shop.database
        );
        ("STOCKADE_DATABASE_URL", url)
    };

    let migrated = shop
        .command(&["migrate"])
        .envs([url("stockade_schema", &certificates)])
        .output()
        .await
        .unwrap();
    assert!(migrated.status.success(), "{migrated:?}");
    let service = url("stockade_service", &certificates);
    let api = shop.start_with([service.clone()]).await;
    use_everything(&shop, &api).await;
    assert!(!api.log().contains("denied"), "{}", api.log());

    let other_authority = Certificates::make();
    let stranger = url("stockade_service", &other_authority);
    shop.refuses([stranger.clone()], "certificate").await;
    shop.refuses([service, ("STOCKADE_BINLOG", stranger.1)], "certificate").await;
}
