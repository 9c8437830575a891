//! Calls to one instance, be it Stockade or a recipe.

use std::time::Duration;

use anyhow::{Context, bail};
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

pub const KEY: &str = "the-lab-on-loopback";
const ATTEMPTS: usize = 200;

#[derive(Clone)]
pub struct Api {
    pub address: String,
    http: reqwest::Client,
}

pub struct Answer {
    pub status: u16,
    pub body: Value,
    /// `Cache-Status`, without the cache's name.
    pub layer: String,
}

impl Api {
    pub fn at(address: &str) -> anyhow::Result<Self> {
        let http =
            reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(20)).build()?;
        Ok(Self { address: address.to_owned(), http })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("http://{}/v1/{path}", self.address)).bearer_auth(KEY)
    }
}

/// Fails unless the answer is a success, or a refusal to sell.
pub async fn once(request: RequestBuilder) -> anyhow::Result<Answer> {
    let response = request.send().await?;
    let status = response.status().as_u16();
    let layer = response.headers().get("cache-status").and_then(|layer| layer.to_str().ok());
    let layer = layer.and_then(|layer| layer.split_once("; ")).unwrap_or_default().1.to_owned();
    let text = response.text().await?;
    if !matches!(status, 200 | 201 | 409) {
        bail!("answered {status}: {text}");
    }
    Ok(Answer { status, layer, body: serde_json::from_str(&text).unwrap_or_default() })
}

/// Repeats a request until it is answered, as a client would.
pub async fn insist(request: RequestBuilder) -> anyhow::Result<Answer> {
    for _ in 1..ATTEMPTS {
        match once(request.try_clone().context("a streamed body")?).await {
            Ok(answer) => return Ok(answer),
            Err(_) => tokio::time::sleep(Duration::from_millis(25)).await,
        }
    }
    once(request).await
}
