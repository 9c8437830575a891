//! The feed of events.

use std::cell::Cell;
use std::collections::BTreeMap;

use sqlx::Executor;

use crate::support::*;

fn told(events: &[Value]) -> Vec<String> {
    let subject =
        |event: &Value| event[if event["type"] == "stock" { "sku" } else { "reservation" }].clone();
    events
        .iter()
        .map(|event| format!("{} {}", subject(event), event["kind"]).replace('"', ""))
        .collect()
}

#[tokio::test]
async fn the_feed_tells_every_change_and_resumes_from_any_event() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 5).await;
    api.stock("b", 5).await;
    api.cart(&[("a", 2), ("b", 1)]).key("o").await.is(201);
    api.deduct("a", 99).await.is(409);
    api.post("/v1/reservations/o/extend", json!({"hold_seconds": 1})).await.is(200);
    eventually(async || api.status("o").await == "expired").await;

    let mut end = String::new();
    let events = api.events(&mut end, 100).await;
    let story = [
        "a set",
        "b set",
        "a held",
        "b held",
        "o held",
        "o extended",
        "a expired",
        "b expired",
        "o expired",
    ];
    assert_eq!(told(&events), story);
    assert_eq!([&events[6]["held_delta"], &events[6]["held"], &events[6]["seq"]], [-2, 0, 3]);
    for (n, event) in events.iter().enumerate() {
        let mut cursor = event["cursor"].as_str().unwrap().to_owned();
        assert_eq!(
            (api.events(&mut cursor, 2).await.as_slice(), &cursor),
            (&events[n + 1..], &end)
        );
    }

    let mut now = "now".to_owned();
    assert!(api.events(&mut now, 1).await.is_empty());
    api.step("never-made", "release").await.is(200);
    assert_eq!(told(&api.events(&mut now, 1).await), ["never-made released"]);
    assert_eq!(api.get("/v1/events?cursor=yesterday").await.is(422)["field"], "cursor");
    api.get("/v1/events?cursor=99999-0-0").await.problem(410, "cursor_gone");
}

#[tokio::test]
async fn a_transaction_that_commits_after_a_later_one_is_not_passed() {
    let shop = Shop::new().await;
    let [slow, api] = shop.start_two().await;
    api.stock("a", 5).await;
    api.stock("b", 5).await;
    let mut cursor = "now".to_owned();
    api.events(&mut cursor, 10).await;

    // The slow transaction takes its serial, and then waits for a lock that the test has.
    let mut blocker = shop
        .sql(
            "CREATE TRIGGER stall AFTER INSERT ON ledger_commits FOR EACH ROW \
             SET @waited = IF(NEW.changes LIKE '%late%', GET_LOCK(DATABASE(), 60), 0); \
             DO GET_LOCK(DATABASE(), 0)",
        )
        .await;
    let late = tokio::spawn({
        let slow = [slow.client.clone()];
        async move { insist(&slow, 0, |api| api.deduct("a", 1).key("late")).await }
    });
    let mut peek = shop.sql("SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED").await;
    eventually(async || peek.fetch_all("SELECT 1 FROM ledger_commits").await.unwrap().len() == 3)
        .await;
    api.deduct("b", 1).key("early").await.is(201);
    let mut events = api.events(&mut cursor, 10).await;

    blocker.execute("DO RELEASE_LOCK(DATABASE())").await.unwrap();
    late.await.unwrap().is(201);
    events.extend(api.events(&mut cursor, 10).await);
    assert_eq!(told(&events), ["a fulfilled", "late fulfilled", "b fulfilled", "early fulfilled"]);
}

#[tokio::test]
async fn serials_that_were_never_committed_are_barred_and_passed() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 5).await;
    let mut cursor = "now".to_owned();
    api.events(&mut cursor, 10).await;

    let insert = "INSERT INTO ledger_commits (serial, id, at_ms, events) VALUES (6000, 'x', 0, 0)";
    let mut straggler = shop.sql(&format!("BEGIN; {insert}; ROLLBACK")).await;
    api.deduct("a", 1).key("after").await.is(201);
    assert_eq!(told(&api.events(&mut cursor, 10).await), ["a fulfilled", "after fulfilled"]);
    assert!(straggler.execute(insert).await.unwrap_err().to_string().contains("Duplicate"));
}

#[tokio::test]
async fn a_reader_is_told_when_mysql_has_lost_what_it_read() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    api.stock("a", 5).await;
    api.deduct("a", 1).key("lost").await.is(201);
    let events = api.events(&mut String::new(), 10).await;
    assert_eq!(told(&events), ["a set", "a fulfilled", "lost fulfilled"]);

    // As after a restore, the next commits take the serial of the lost one, and go past it.
    shop.sql(
        "DELETE FROM ledger_commits ORDER BY serial DESC LIMIT 1; \
         ALTER TABLE ledger_commits AUTO_INCREMENT = 1",
    )
    .await;
    api.deduct("a", 1).key("next").await.is(201);
    api.stock("b", 5).await;

    let cursor = |n: usize| events[n]["cursor"].as_str().unwrap().to_owned();
    for lost in [cursor(1), cursor(2)] {
        api.get(&format!("/v1/events?cursor={lost}")).await.problem(410, "cursor_gone");
    }
    let rest = api.events(&mut cursor(0), 10).await;
    assert_eq!(told(&rest), ["a fulfilled", "next fulfilled", "b set"]);
}

#[tokio::test]
async fn readers_on_two_instances_see_one_gapless_story_of_a_sale() {
    let shop = Shop::new().await;
    let instances = shop.start_two().await;
    crowd(6, async |n| instances[0].stock(&n.to_string(), 1_000).await).await;
    let selling = Cell::new(true);
    let sale = async {
        crowd(24, async |buyer| {
            for _ in 0..25 {
                instances[buyer % 2].deduct(&(buyer / 4).to_string(), 1).await.is(201);
            }
        })
        .await;
        selling.set(false);
    };
    let readers = crowd(2, async |n| {
        let (mut events, mut cursor, mut last_round) = (Vec::new(), String::new(), false);
        while !std::mem::replace(&mut last_round, !selling.get()) {
            events.extend(instances[n].events(&mut cursor, 7 + 90 * n).await);
        }
        events
    });
    let ((), stories) = tokio::join!(sale, readers);

    assert!(stories[0] == stories[1] && stories[0].len() == 6 + 2 * 600);
    let mut last_seqs = BTreeMap::<String, i64>::new();
    for event in stories[0].iter().filter(|event| event["type"] == "stock") {
        let seq = last_seqs.entry(event["sku"].to_string()).or_default();
        *seq += 1;
        assert_eq!(event["seq"], *seq);
    }
}

#[tokio::test]
async fn a_level_that_sql_gave_a_name_the_api_refuses_does_not_stop_the_feed() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    shop.sql("INSERT INTO stock_levels (sku, on_hand) VALUES ('mug ', 3)").await;
    eventually(async || shop.number("SELECT last_seq FROM stock_levels").await == 1).await;
    assert_eq!(told(&api.events(&mut String::new(), 10).await), ["mug  external"]);
}
