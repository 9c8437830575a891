//! The live stream.

use tokio::io::AsyncWriteExt;

use crate::support::*;

struct Stream(reqwest::Response, String);

impl Stream {
    async fn open(api: &Client, query: &str) -> Self {
        Self(api.get(&format!("/v1/live?{query}")).open().await, String::new())
    }

    /// The next event's name and data, or `None` at the stream's end.
    async fn next(&mut self) -> Option<(String, Value)> {
        loop {
            while let Some((event, rest)) = self.1.clone().split_once("\n\n") {
                self.1 = rest.into();
                if let Some((name, data)) = event.split_once("\ndata: ") {
                    return Some((
                        name.replace("event: ", ""),
                        serde_json::from_str(data).unwrap(),
                    ));
                }
            }
            self.1 += str::from_utf8(&self.0.chunk().await.unwrap()?).unwrap();
        }
    }
}

#[tokio::test]
async fn a_stream_starts_with_the_values_and_follows_them_coalesced() {
    let shop = Shop::new().await;
    let [api, other] = shop.start_two().await;
    api.stock("a", 500).await;
    let mut stream = Stream::open(&api.with(&token("ada")), "sku=a&item=mug").await;
    let stock = |available| {
        Some(("stock".into(), json!({"sku": "a", "location": "default", "available": available})))
    };
    assert_eq!(stream.next().await, stock(500));
    assert_eq!(stream.next().await, Some(("likes".into(), json!({"item": "mug", "count": 0}))));

    other.like("mug", "eve", true).await.is(200);
    assert_eq!(stream.next().await.unwrap().1["count"], 1);
    crowd(400, async |_| other.deduct("a", 1).await.is(201)).await;
    let mut seen = vec![500];
    while seen.last() != Some(&100) {
        seen.push(stream.next().await.unwrap().1["available"].as_i64().unwrap());
    }
    assert!(seen.len() < 200 && seen.is_sorted_by(|a, b| a > b), "{seen:?}");
    shop.sql("UPDATE stock_levels SET on_hand = 7").await;
    assert_eq!(stream.next().await, stock(7));
}

#[tokio::test]
async fn a_client_that_never_reads_stalls_nobody() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    let skus: Vec<_> = (0..100).map(|n| format!("{n:x>120}")).collect();
    let query = skus.iter().map(|sku| format!("sku={sku}")).collect::<Vec<_>>().join("&");
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(1024).unwrap();
    let mut deaf = socket.connect(api.url["http://".len()..].parse().unwrap()).await.unwrap();
    let request =
        format!("GET /v1/live?{query} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\n\r\n");
    deaf.write_all(request.as_bytes()).await.unwrap();

    let mut stream = Stream::open(&api, &format!("sku={}", skus[0])).await;
    for on_hand in 0..20 {
        let items: Vec<_> =
            skus.iter().map(|sku| json!({"sku": sku, "on_hand": on_hand, "force": true})).collect();
        api.post("/v1/batches/stock", json!({"items": items})).await.is(200);
        assert_eq!(stream.next().await.unwrap().1["available"], on_hand);
    }
    drop(deaf);
    eventually(async || api.metric("stockade_live_streams").await == 1.0).await;
}

#[tokio::test]
async fn a_stream_ends_with_its_token_and_does_not_hold_up_a_stop() {
    let shop = Shop::new().await;
    let mut api = shop.start().await;
    let brief = sign(&json!({"sub": "ada", "exp": now_seconds() + 3}), TOKEN_SECRET);
    let mut shoppers = Stream::open(&api.with(&brief), "item=a").await;
    let mut keyed = Stream::open(&api, "item=a").await;
    assert!(shoppers.next().await.is_some() && shoppers.next().await.is_none());
    api.signal("TERM");
    assert!(keyed.next().await.is_some() && keyed.next().await.is_none());
    assert!(api.exited().await.success());
}

#[tokio::test]
async fn one_shopper_cannot_take_all_the_streams() {
    let shop = Shop::new().await;
    let api = shop.start().await;
    let eve = api.with(&token("eve"));
    let mut streams = crowd(16, |_| Stream::open(&eve, "item=a")).await;
    eve.get("/v1/live?item=a&seconds=1").await.problem(429, "rate_limited");
    Stream::open(&api.with(&token("ada")), "item=a").await;
    streams.pop();
    eventually(async || {
        api.like("a", &now_seconds().to_string(), true).await.is(200);
        eve.get("/v1/live?item=a&seconds=1").await.status == 200
    })
    .await;
}
