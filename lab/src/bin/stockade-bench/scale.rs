//! Each call's latency as the data grows, and a million holds that expire together.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::frontends::command;
use super::report::Report;
use super::report::Target::{self, AtMost};
use super::rig::Contender::Stockade;
use super::rig::{Rig, quantile};
use super::stock::UNITS;

/// Of the smallest shop. Its largest carts and batches have no more lines than this.
const FEWEST_SKUS: u32 = 100;

/// A SKU, a product, an item and a counter, each named `p-<n>`, for each `n` after the range's start.
pub async fn catalogue(rig: &Rig<'_>, range: Range<u32>, units: u64) -> Result<()> {
    let Range { start, end } = range;
    let names = format!(
        "FROM (SELECT CONCAT('p-', n) AS name FROM ({}) AS k WHERE n > {start} AND n <= {end}) AS names ORDER BY name",
        rig.million()
    );
    rig.seed(&format!(
        "INSERT INTO stock_levels SELECT name, 'default', {units}, 0, 0, {units}, 1, 1 {names}; \
         INSERT INTO stock_history SELECT name, 'default', 1, 0, {units}, 0, 0, '[[\"set\",{units},0,0,null]]' {names}; \
         INSERT INTO products (id, name, skus) SELECT name, name, JSON_ARRAY(name) {names}; \
         INSERT INTO counts SELECT 'counter', name, 1 {names}"
    ))
    .await
}

/// Finished reservations `old-<n>` for each `n` of the range, every tenth of them by `regular`.
async fn past_orders(rig: &Rig<'_>, range: Range<u32>) -> Result<()> {
    for start in range.clone().step_by(1_000_000) {
        let ids = format!(
            "FROM (SELECT n + {start} AS n, CONCAT('old-', LPAD(n + {start}, 8, '0')) AS id FROM ({}) AS k WHERE n + {start} <= {}) AS ids",
            rig.million(),
            range.end
        );
        rig.seed(&format!(
            "INSERT INTO reservations SELECT id, 'released', CONCAT('[[[\"p-1\",\"default\",1]],0,', n, IF(n % 10, ']', ',{{\"user\":\"regular\"}}]')) {ids} ORDER BY n; \
             INSERT INTO user_reservations SELECT 'regular', n, id {ids} WHERE n % 10 = 0 ORDER BY n"
        ))
        .await?;
    }
    Ok(())
}

/// A name, a method, a path and a body. `id` is that of the round's one-line hold.
fn calls(skus: u32, id: u64) -> Vec<(&'static str, &'static str, String, Value)> {
    let any = || format!("p-{}", rand::random_range(1..=skus));
    let distinct = |count: u32| {
        rand::seq::index::sample(&mut rand::rng(), skus as usize, count.min(skus) as usize)
            .into_iter()
            .map(|n| format!("p-{}", n + 1))
    };
    let each = |count, entry: fn(String) -> Value| Value::from_iter(distinct(count).map(entry));
    let query =
        |name| distinct(100).map(|sku| format!("{name}={sku}")).collect::<Vec<_>>().join("&");
    let line = |sku| json!({"sku": sku, "quantity": 1});
    let delivery = |sku| json!({"sku": sku, "delta": 1});
    let product =
        |id| json!({"id": id, "name": "new", "price_minor": 1, "currency": "EUR", "skus": [id]});
    let (lines, edited) = (each(1, line), any());
    let step = |name, id: &str, step: &str, body| {
        (name, "POST", format!("/v1/reservations/{id}/{step}"), body)
    };
    let get = |name, path| (name, "GET", path, Value::Null);
    let [small, large, unpaid] = ["small", "large", "unpaid"].map(|kind| format!("{id:x}-{kind}"));
    vec![
        ("Deduction", "POST", format!("/v1/stock/{}/deductions", any()), json!({"quantity": 1})),
        (
            "Hold, 1 line",
            "POST",
            "/v1/reservations".into(),
            json!({"id": small, "user": "regular", "lines": lines}),
        ),
        step("Extend", &small, "extend", json!({"hold_seconds": 600})),
        step("Amend", &small, "amend", json!({"lines": [lines[0], line(any())]})),
        step("Confirm", &small, "confirm", json!({})),
        step("Fulfil one line", &small, "fulfill", json!({"lines": lines})),
        step("Return", &small, "returns", json!({"lines": lines, "restock": true})),
        step("Cancel", &small, "cancel", json!({})),
        step("Release of an unknown id", &unpaid, "release", json!({})),
        (
            "Hold, 2,000 lines",
            "POST",
            "/v1/reservations".into(),
            json!({"id": large, "lines": each(2_000, line)}),
        ),
        step("Release, 2,000 lines", &large, "release", json!({})),
        get(
            "A reservation",
            format!("/v1/reservations/old-{:08}", rand::random_range(1..=skus * 10)),
        ),
        get("A user's reservations", "/v1/reservations?user=regular".into()),
        (
            "Recount",
            "PUT",
            format!("/v1/stock/{}", any()),
            json!({"on_hand": UNITS + 5, "force": true}),
        ),
        ("Adjustment", "POST", "/v1/stock/p-1/adjustments".into(), json!({"delta": 1})),
        (
            "Stock batch of 1",
            "POST",
            "/v1/batches/stock".into(),
            json!({"items": each(1, delivery)}),
        ),
        (
            "Stock batch of 1,000",
            "POST",
            "/v1/batches/stock".into(),
            json!({"items": each(1_000, delivery)}),
        ),
        ("Setting rules", "PUT", format!("/v1/stock/{}/rules", any()), json!({"backorder": 1})),
        get("Rules", format!("/v1/stock/{}/rules", any())),
        get("A level", format!("/v1/stock/{}", any())),
        get("100 levels", format!("/v1/stock?{}", query("sku"))),
        get("A SKU's locations", format!("/v1/stock/{}/locations", any())),
        get("First page of history", "/v1/stock/p-1/movements".into()),
        get("Last page of history", "/v1/stock/p-1/movements?cursor=313031".into()),
        get("A page of events", "/v1/events".into()),
        ("Like", "PUT", format!("/v1/likes/{}/users/{id}", any()), json!({})),
        get("100 like counts", format!("/v1/likes?user=regular&{}", query("item"))),
        ("Increment", "POST", format!("/v1/counters/{}/increments", any()), json!({})),
        get("100 counters", format!("/v1/counters?{}", query("name"))),
        ("Product patch", "PATCH", format!("/v1/products/{edited}"), json!({"price_minor": 2})),
        get("A product, cold", format!("/v1/products/{edited}")),
        get("Its page", format!("/v1/products/{edited}/page")),
        get("A page of products", "/v1/products".into()),
        (
            "Product batch of 1",
            "POST",
            "/v1/batches/products".into(),
            json!({"items": each(1, product)}),
        ),
        (
            "Product batch of 1,000",
            "POST",
            "/v1/batches/products".into(),
            json!({"items": each(1_000, product)}),
        ),
        ("Audit of a sample of 100", "POST", "/v1/audits".into(), json!({"sample": 100})),
    ]
}

/// The median milliseconds of each call, one at a time, once `p-1` has a movement for each SKU.
async fn time_calls(rig: &Rig<'_>, Range { start, end: skus }: Range<u32>) -> Result<Vec<f64>> {
    let server = rig.start(Stockade).await?;
    let history = json!({"items": vec![json!({"sku": "p-1", "delta": 1}); 1_000]});
    for _ in (start..skus).step_by(1_000) {
        server
            .call(reqwest::Method::POST, "/v1/batches/stock")
            .json(&history)
            .send()
            .await?
            .error_for_status()?;
    }
    let mut samples = vec![Vec::new(); calls(skus, 0).len()];
    for _ in 0..3 * rig.options.rounds {
        for ((name, method, path, body), samples) in
            calls(skus, rand::random()).into_iter().zip(&mut samples)
        {
            let call = server.call(method.parse()?, &path);
            let (call, started) =
                (if body.is_null() { call } else { call.json(&body) }, Instant::now());
            let reply = call.send().await?;
            let (status, text) = (reply.status(), reply.text().await?);
            samples.push(started.elapsed().as_secs_f64() * 1e3);
            ensure!(status.is_success() && !text.contains(r#""problem""#), "{name}: {text:.300}");
        }
    }
    server.stop().await?;
    Ok(samples.into_iter().map(|samples| quantile(samples, 0.5)).collect())
}

pub async fn routes(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    let mut times = Vec::new();
    for skus in [0..FEWEST_SKUS, FEWEST_SKUS..100_000, 100_000..1_000_000] {
        catalogue(rig, skus.clone(), UNITS).await?;
        past_orders(rig, skus.start * 10..skus.end * 10).await?;
        times.push(time_calls(rig, skus).await?);
    }
    for (n, (name, ..)) in calls(FEWEST_SKUS, 0).into_iter().enumerate() {
        let tenth = format!("At {FEWEST_SKUS} SKUs: {:.1} ms. At a tenth", times[0][n]);
        report.ratio(name, " ms", times[2][n], (&tenth, times[1][n]), AtMost(2.0));
    }
    report.value(
        "`stockade export stock`",
        " s",
        command(rig, &["export", "stock"]).await?,
        Target::None,
    );
    Ok(())
}

pub async fn expiry(rig: &Rig<'_>, report: &mut Report) -> Result<()> {
    let holds = format!("FROM ({}) AS holds", rig.million());
    let server = rig.start(Stockade).await?;
    rig.seed(&format!(
        "BEGIN; INSERT INTO stock_levels VALUES ('hot', 'default', {UNITS}, 1000000, 0, {UNITS}, 1, 1); \
         INSERT INTO stock_history VALUES ('hot', 'default', 1, 0, {UNITS}, 1000000, 0, '[[\"opening\",{UNITS},1000000,0,null]]'); \
         INSERT INTO reservations SELECT LEFT(SHA2(n, 256), 32), 'held', '[[[\"hot\",\"default\",1]],0,0,{{\"until\":1}}]' {holds} ORDER BY 1; \
         SET group_concat_max_len = 100000; \
         INSERT INTO hold_deadlines SELECT 1, UNHEX(LPAD(n DIV 200, 32, '0')), CONCAT('[\"', GROUP_CONCAT(LEFT(SHA2(n, 256), 32) SEPARATOR '\",\"'), '\"]') {holds} GROUP BY 2; \
         COMMIT"
    ))
    .await?;
    let (started, mut sales_ms) = (Instant::now(), Vec::new());
    while rig.number("SELECT held FROM stock_levels").await? > 0 {
        let asked = Instant::now();
        server
            .call(reqwest::Method::POST, "/v1/stock/hot/deductions")
            .body(r#"{"quantity":1}"#)
            .send()
            .await?
            .error_for_status()?;
        sales_ms.push(asked.elapsed().as_secs_f64() * 1e3);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    report.value(
        "A million holds that fall due together, all back on sale",
        " s",
        started.elapsed().as_secs_f64(),
        Target::None,
    );
    report.value("... a sale meanwhile, median", " ms", quantile(sales_ms, 0.5), Target::None);
    report.value("... resident memory", " MB", server.resident_mb().await?, Target::None);
    server.stop().await
}
