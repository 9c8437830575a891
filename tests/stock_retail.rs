//! A real shop's day, from the UCI Online Retail data set (Chen, Sain and Guo, 2012).

use std::collections::BTreeMap;

use futures_util::StreamExt;

use crate::support::*;

#[tokio::test]
#[ignore = "needs STOCKADE_TEST_DATA"]
async fn a_real_day_ends_with_the_levels_that_arithmetic_gives() {
    const OPENING: i64 = 10_000;
    let mut invoices = BTreeMap::<String, Vec<(String, i64)>>::new();
    let mut expected = BTreeMap::<String, i64>::new();
    for row in csv::Reader::from_path(real_data("retail-2010-12-01.csv")).unwrap().deserialize() {
        let (invoice, sku, _, quantity, _): (String, String, String, i64, f64) = row.unwrap();
        *expected.entry(sku.clone()).or_insert(OPENING) -= quantity;
        invoices.entry(invoice).or_default().push((sku, quantity));
    }
    assert_eq!(invoices.values().map(Vec::len).max(), Some(592));

    let shop = Shop::new().await;
    let apis = &shop.start_two().await;
    let stream = futures_util::stream::iter;
    stream(expected.keys()).for_each_concurrent(64, |sku| apis[0].stock(sku, OPENING)).await;
    let day = futures_util::stream::iter(invoices.iter().enumerate()).for_each_concurrent(
        16,
        async |(n, (invoice, lines))| {
            let (sales, returns): (Vec<_>, Vec<_>) = lines
                .iter()
                .map(|(sku, quantity)| (sku.as_str(), *quantity))
                .partition(|line| line.1 > 0);
            for (sku, quantity) in returns {
                let adjustment = json!({"delta": -quantity, "reason": invoice});
                apis[n % 2].post(&format!("/v1/stock/{sku}/adjustments"), adjustment).await.is(200);
            }
            if !sales.is_empty() {
                apis[n % 2].cart(&sales).key(invoice).await.is(201);
                apis[0].step(invoice, "confirm").await.is(200);
                apis[1].step(invoice, "fulfill").await.is(200);
            }
        },
    );
    day.await;

    for (sku, left) in expected {
        assert_eq!(apis[0].level(&sku).await, [left, 0, 0, left], "{sku}");
    }
    shop.audit().await;
}
