//! The tests in `tests/web`, which Node.js runs: pages in Chromium, and a generated client.

use std::path::Path;

use stockade_lab::harness::free_port;
use tokio::process::Command;

use crate::support::*;

/// Runs a program in `tests/web`, with `URL` and the keys in its environment.
async fn run(command: &[&str], api: &Client, settings: &[(&str, &str)]) {
    // A browser takes a core or two, so they take turns.
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = TURN.lock().await;
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/web");
    assert!(folder.join("node_modules").exists(), "first run: npm ci --prefix tests/web");
    let output = Command::new(command[0])
        .args(&command[1..])
        .current_dir(folder)
        .envs([("URL", &*api.url), ("KEY", KEY), ("READ_KEY", READ_KEY)])
        .envs(settings.iter().copied())
        .kill_on_drop(true)
        .output()
        .await
        .expect("Node.js is on PATH");
    print!("{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    assert!(output.status.success());
}

async fn browse(file: &str, api: &Client, settings: &[(&str, &str)]) {
    run(&["node", "--test-reporter=spec", file], api, settings).await;
}

async fn demo_shop() -> Shop {
    let shop = Shop::new().await;
    assert!(shop.command(&["demo"]).status().await.unwrap().success());
    shop
}

#[tokio::test]
async fn each_panel_of_the_console_works() {
    let shop = demo_shop().await;
    // A background audit would replace the one that the page should show.
    let api = shop.start_with([("STOCKADE_AUDIT_SECONDS", "0".into())]).await;
    let without_memory = shop.start_with([("STOCKADE_PRODUCT_MEMORY_MB", "0".into())]).await;
    browse("panels.test.js", &api, &[("URL_WITHOUT_MEMORY", &without_memory.url)]).await;
    shop.audit().await;
}

#[tokio::test]
async fn the_console_is_safe_and_works_by_keyboard_and_on_a_phone() {
    let shop = demo_shop().await;
    browse("page.test.js", &*shop.start().await, &[]).await;
    shop.audit().await;
}

#[tokio::test]
async fn the_console_says_what_is_wrong() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("broken", 5).await;
    shop.sql("UPDATE stock_levels SET held = 1").await;
    let (mysql, through_proxy) = shop.mysql_proxy().await;
    let without_mysql = shop.start_with([through_proxy, no_binlog()]).await;
    mysql.cut(true);
    browse("faults.test.js", &api, &[("URL_WITHOUT_MYSQL", &without_mysql.url)]).await;
}

#[tokio::test]
async fn swagger_ui_runs_an_example_and_keeps_its_key() {
    let shop = demo_shop().await;
    browse("swagger.test.js", &*shop.start().await, &[]).await;
}

#[tokio::test]
async fn a_page_on_another_origin_shops_with_a_token() {
    let shop = demo_shop().await;
    let origin = format!("http://127.0.0.1:{}", free_port());
    let minted = shop.command(&["token", "grace"]).output().await.unwrap();
    let token = String::from_utf8(minted.stdout).unwrap();
    let api = shop.start_with([("STOCKADE_CORS_ORIGINS", origin.clone())]).await;
    browse("storefront.test.js", &api, &[("SHOP_ORIGIN", &origin), ("TOKEN", token.trim())]).await;
    shop.audit().await;
}

#[tokio::test]
async fn a_generated_typescript_client_completes_a_checkout() {
    let shop = Shop::new().await;
    run(&["npm", "run", "client"], &*shop.start().await, &[]).await;
    shop.audit().await;
}
