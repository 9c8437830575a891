//! Crowds, on two instances at once.

use std::cell::Cell;
use std::time::Duration;

use crate::support::*;

#[tokio::test]
async fn as_many_win_as_there_are_units() {
    let shop = Shop::new().await;
    let apis = shop.start_two().await;
    for (sku, units, buyers) in [("last", 1, 50), ("all", 200, 200), ("some", 70, 200)] {
        apis[0].stock(sku, units as i64).await;
        let replies = crowd(buyers, |n| apis[n % 2].deduct(sku, 1).into_future()).await;
        assert_eq!(
            [with_status(&replies, 201), with_status(&replies, 409)],
            [units, buyers - units]
        );
        assert_eq!(apis[1].level(sku).await, [0; 4]);
    }
    shop.audit().await;
}

#[tokio::test]
async fn a_cart_that_cannot_win_takes_nothing_from_one_that_can() {
    let shop = Shop::new().await;
    let [one, two] = shop.start_two().await;
    for round in 0..30 {
        let (a, b) = (&format!("a{round}"), &format!("b{round}"));
        tokio::join!(one.stock(a, 1), two.stock(b, 2));
        let rival = if round % 2 == 0 { &one } else { &two };
        let (greedy, modest) = tokio::join!(one.cart(&[(a, 1), (b, 3)]), rival.cart(&[(b, 2)]));
        assert_eq!((greedy.status, modest.status), (409, 201));
        assert_eq!(two.level(a).await, [1, 0, 0, 1]);
    }
}

#[tokio::test]
async fn carts_in_opposite_orders_never_show_a_deadlock() {
    let shop = Shop::new().await;
    trade_in_opposite_orders(&shop, &shop.start_two().await).await;
}

#[tokio::test]
async fn nor_do_they_starve_each_other_when_commits_are_slow() {
    let shop = Shop::new().await;
    let apis = shop.start_two().await;
    shop.sql("CREATE TRIGGER slow BEFORE INSERT ON ledger_commits FOR EACH ROW DO SLEEP(0.04)")
        .await;
    trade_in_opposite_orders(&shop, &apis).await;
}

/// Sales of one SKU go on for as long as any cart of both is left.
async fn trade_in_opposite_orders(shop: &Shop, apis: &[Instance; 2]) {
    const UNITS: i64 = 1_000_000;
    tokio::join!(apis[0].stock("a", UNITS), apis[1].stock("b", UNITS));
    let buy = async |n: usize, cart: &[(&str, i64)]| {
        let id = apis[n % 2].cart(cart).await.is(201)["id"].take();
        apis[(n + 1) % 2].step(id.as_str().unwrap(), "confirm").await.is(200);
    };
    let carts_left = Cell::new(32 * 10);
    let carts = crowd(32, async |n| {
        for _ in 0..10 {
            buy(n, [&[("a", 1), ("b", 1)], &[("b", 1), ("a", 1)]][n / 2 % 2]).await;
            carts_left.set(carts_left.get() - 1);
        }
    });
    let singles = crowd(32, async |n| {
        let mut bought = 0;
        while carts_left.get() > 0 {
            buy(n, &[(["a", "b"][n / 16], 1)]).await;
            bought += 1;
        }
        bought
    });
    let (_, singles) = tokio::join!(carts, singles);
    for (sku, singles) in ["a", "b"].into_iter().zip(singles.chunks(16)) {
        let sold = 320 + singles.iter().sum::<i64>();
        assert_eq!(apis[0].level(sku).await, [UNITS, 0, sold, UNITS - sold]);
    }
    shop.audit().await;
}

#[tokio::test]
async fn one_key_sent_twenty_times_deducts_once() {
    let shop = Shop::new().await;
    let apis = shop.start_two().await;
    for (sku, units) in [("plenty", 100), ("last", 1)] {
        apis[0].stock(sku, units).await;
        let replies = crowd(20, |n| apis[n % 2].deduct(sku, 1).key(sku).into_future()).await;
        assert_eq!(with_status(&replies, 201), 20);
        assert_eq!(replies.iter().filter(|reply| !reply.replayed()).count(), 1);
        assert_eq!(apis[0].level(sku).await[0], units - 1);
    }
}

#[tokio::test]
async fn a_hold_ends_once_and_as_its_callers_were_told() {
    let shop = Shop::new().await;
    let apis = &shop.start_two().await;
    apis[0].stock("a", 100).await;
    let ends = crowd(100, |n| async move {
        let id = &format!("hold-{n}");
        apis[0].hold(id, "a", 1, 1).await.is(201);
        // Spread on both sides of the deadline.
        tokio::time::sleep(Duration::from_millis(750 + 4 * n as u64)).await;
        let replies: [Reply; 3] = tokio::join!(
            apis[n % 2].step(id, "confirm"),
            apis[0].step(id, "release"),
            apis[1].step(id, "release")
        )
        .into();
        let end = apis[0].status(id).await;
        for reply in replies {
            let told = reply.body["code"]
                .as_str()
                .map_or(reply.body["status"].as_str(), |code| code.strip_prefix("reservation_"));
            assert_eq!(told, end.as_str(), "{}", reply.body);
        }
        end
    })
    .await;
    let confirmed = ends.iter().filter(|end| *end == "confirmed").count() as i64;
    assert_eq!(apis[0].level("a").await, [100, 0, confirmed, 100 - confirmed]);
    shop.audit().await;
}

#[tokio::test]
async fn the_audit_raises_no_alarm_under_traffic() {
    let shop = Shop::new().await;
    let api = &shop.start().await;
    api.stock("a", 1_000_000).await;
    let traffic = crowd(16, |_| async {
        loop {
            api.cart(&[("a", 1)]).await.is(201);
        }
    });
    let audits = async {
        for _ in 0..20 {
            assert_eq!(api.call("POST", "/v1/audits").await.is(200)["mismatches"], json!([]));
        }
    };
    tokio::select! { _ = traffic => {}, () = audits => {} }
}
