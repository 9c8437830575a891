//! An HTTP client with short names for the calls that tests make most.

use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

pub const KEY: &str = "test-key-0123456789";
pub const READ_KEY: &str = "read-key-0123456789";

#[derive(Clone)]
pub struct Client {
    pub url: String,
    credential: String,
    http: reqwest::Client,
}

pub struct Call(RequestBuilder);

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// A body that isn't JSON is a string.
    pub body: Value,
}

pub fn lines(lines: &[(&str, i64)]) -> Value {
    lines.iter().map(|(sku, quantity)| json!({"sku": sku, "quantity": quantity})).collect()
}

impl Client {
    /// The same instance, called with another key or a token.
    pub fn with(&self, credential: &str) -> Self {
        Self { credential: credential.into(), ..self.clone() }
    }

    pub fn new(address: &str) -> Self {
        let http = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(30));
        Self {
            url: format!("http://{address}"),
            credential: KEY.into(),
            http: http.build().unwrap(),
        }
    }

    pub fn anonymous(&self, method: &str, path: &str) -> Call {
        let method = Method::from_bytes(method.to_uppercase().as_bytes()).unwrap();
        Call(self.http.request(method, format!("{}{path}", self.url)))
    }

    pub fn call(&self, method: &str, path: &str) -> Call {
        self.anonymous(method, path).bearer(&self.credential)
    }

    pub fn get(&self, path: &str) -> Call {
        self.call("GET", path)
    }

    pub fn post(&self, path: &str, body: Value) -> Call {
        self.call("POST", path).body(body.to_string())
    }

    pub fn put(&self, path: &str, body: Value) -> Call {
        self.call("PUT", path).body(body.to_string())
    }

    pub async fn stock(&self, sku: &str, on_hand: i64) {
        self.put(&format!("/v1/stock/{sku}"), json!({"on_hand": on_hand})).await.is(201);
    }

    /// `[on_hand, held, confirmed, available]`
    pub async fn level(&self, sku: &str) -> [i64; 4] {
        let level = self.get(&format!("/v1/stock/{sku}")).await.is(200);
        ["on_hand", "held", "confirmed", "available"].map(|figure| level[figure].as_i64().unwrap())
    }

    pub fn deduct(&self, sku: &str, quantity: i64) -> Call {
        self.post(&format!("/v1/stock/{sku}/deductions"), json!({"quantity": quantity}))
    }

    pub fn cart(&self, lines: &[(&str, i64)]) -> Call {
        self.post("/v1/reservations", json!({"lines": self::lines(lines)}))
    }

    pub fn hold(&self, id: &str, sku: &str, quantity: i64, seconds: i64) -> Call {
        let lines = json!([{"sku": sku, "quantity": quantity}]);
        self.post("/v1/reservations", json!({"id": id, "lines": lines, "hold_seconds": seconds}))
    }

    /// A one-line hold for a user.
    pub fn hold_for(&self, user: &str, sku: &str, quantity: i64) -> Call {
        self.post("/v1/reservations", json!({"user": user, "lines": lines(&[(sku, quantity)])}))
    }

    pub async fn rules(&self, sku: &str, rules: Value) {
        self.put(&format!("/v1/stock/{sku}/rules"), rules).await.is(200);
    }

    /// Every event after `cursor`, which moves past them.
    pub async fn events(&self, cursor: &mut String, limit: usize) -> Vec<Value> {
        let mut events = Vec::new();
        loop {
            let page = self.get(&format!("/v1/events?cursor={cursor}&limit={limit}")).await.is(200);
            *cursor = page["next_cursor"].as_str().unwrap().into();
            events.extend_from_slice(page["items"].as_array().unwrap());
            if page["items"][limit - 1].is_null() {
                return events;
            }
        }
    }

    pub fn step(&self, id: &str, step: &str) -> Call {
        self.call("POST", &format!("/v1/reservations/{id}/{step}"))
    }

    pub async fn status(&self, id: &str) -> Value {
        self.get(&format!("/v1/reservations/{id}")).await.is(200)["status"].take()
    }

    pub fn like(&self, item: &str, user: &str, liked: bool) -> Call {
        self.call(if liked { "PUT" } else { "DELETE" }, &format!("/v1/likes/{item}/users/{user}"))
    }

    pub fn add(&self, counter: &str, delta: i64) -> Call {
        self.post(&format!("/v1/counters/{counter}/increments"), json!({"delta": delta}))
    }

    /// The live and the stored count of `likes/<item>` or `counters/<name>`, if it can be read.
    pub async fn count(&self, path: &str) -> [i64; 2] {
        let reply = self.get(&format!("/v1/{path}?include=stored")).await;
        ["count", "stored"].map(|field| reply.body[field].as_i64().unwrap_or(i64::MIN))
    }

    pub fn put_product(&self, id: &str, name: &str) -> Call {
        self.put(
            &format!("/v1/products/{id}"),
            json!({"name": name, "price_minor": 100, "currency": "EUR"}),
        )
    }

    pub fn product(&self, id: &str) -> Call {
        self.get(&format!("/v1/products/{id}"))
    }

    /// Null for a product that doesn't exist.
    pub async fn name(&self, id: &str) -> Value {
        self.product(id).await.body["name"].take()
    }

    /// Reads a product until it comes from memory, and returns its name.
    pub async fn cached(&self, id: &str) -> Value {
        let mut name = Value::Null;
        super::eventually(async || {
            let mut reply = self.product(id).await;
            name = reply.body["name"].take();
            reply.layer() == "hit; detail=memory"
        })
        .await;
        name
    }

    /// The sum of the samples whose lines start with `name`.
    pub async fn metric(&self, name: &str) -> f64 {
        let text = self.get("/metrics").await.is(200);
        let lines = text.as_str().unwrap().lines().filter(|line| line.starts_with(name));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    pub async fn degraded(&self) -> Value {
        self.get("/readyz").await.is(200)["degraded"].take()
    }
}

impl Call {
    pub fn header(self, name: &str, value: &str) -> Self {
        Self(self.0.header(name, value))
    }

    pub fn bearer(self, credential: &str) -> Self {
        Self(self.0.bearer_auth(credential))
    }

    pub fn key(self, key: &str) -> Self {
        self.header("Idempotency-Key", key)
    }

    pub fn body(self, body: impl Into<reqwest::Body>) -> Self {
        Self(self.0.body(body))
    }

    /// `None` when the instance didn't answer.
    pub async fn attempt(self) -> Option<Reply> {
        let response = self.0.send().await.ok()?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await.ok()?;
        Some(Reply {
            status,
            headers,
            body: serde_json::from_str(&text).unwrap_or(Value::String(text)),
        })
    }

    /// For a body that is read as it comes.
    pub async fn open(self) -> reqwest::Response {
        self.0.send().await.unwrap().error_for_status().unwrap()
    }

    /// Sends it now, without waiting for the reply.
    pub fn spawn(self) -> tokio::task::JoinHandle<Option<Reply>> {
        tokio::spawn(self.attempt())
    }
}

impl IntoFuture for Call {
    type Output = Reply;
    type IntoFuture = futures_util::future::BoxFuture<'static, Reply>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.attempt().await.expect("no answer") })
    }
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    #[track_caller]
    pub fn problem(self, status: u16, code: &str) -> Value {
        assert_eq!(self.body["code"], code, "{}", self.body);
        assert_eq!(self.header("content-type"), "application/problem+json");
        self.is(status)
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn layer(&self) -> &str {
        self.header("cache-status").trim_start_matches("stockade; ")
    }

    pub fn replayed(&self) -> bool {
        self.header("idempotent-replayed") == "true"
    }
}

/// Makes a call as the docs tell clients to: again, on the next instance, until it is answered.
pub async fn insist(instances: &[Client], first: usize, call: impl Fn(&Client) -> Call) -> Reply {
    for client in instances.iter().cycle().skip(first % instances.len()).take(2_000) {
        match call(client).attempt().await {
            Some(reply) if reply.status != 503 => return reply,
            _ => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
    panic!("never answered");
}
