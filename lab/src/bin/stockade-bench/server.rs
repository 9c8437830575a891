//! A running contender, and the ways of calling it.

use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use futures_util::{StreamExt, TryStreamExt};
use tokio::process::{Child, Command};

use super::rig::{Contender, Load, Run};

pub const KEY: &str = "bench-key-0123456789";
pub const TOKEN_SECRET: &str = "bench-secret-0123456789-0123456789";
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/wrk/load.lua");

pub struct Server {
    pub contender: Contender,
    pub name: &'static str,
    url: String,
    process: Child,
    http: reqwest::Client,
}

impl Server {
    pub async fn start(
        contender: Contender,
        name: &'static str,
        command: &mut Command,
    ) -> anyhow::Result<Self> {
        let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut process =
            command.env("STOCKADE_LISTEN", address.to_string()).stderr(Stdio::null()).spawn()?;
        let (http, url) =
            (reqwest::Client::builder().no_proxy().build()?, format!("http://{address}"));
        while http.get(format!("{url}/healthz")).send().await.is_err() {
            ensure!(process.try_wait()?.is_none(), "{name} did not start");
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        Ok(Self { contender, name, url, process, http })
    }

    /// Reads products `p-1` to `p-<count>`, a hundred a call.
    pub async fn read_products(&self, count: u32) -> anyhow::Result<()> {
        let read = async |hundred: u32| {
            let ids: Vec<_> = (1..=100).map(|n| format!("id=p-{}", hundred * 100 + n)).collect();
            let call = self.call(reqwest::Method::GET, &format!("/v1/products?{}", ids.join("&")));
            call.send().await?.error_for_status()?.bytes().await.map(drop)
        };
        Ok(futures_util::stream::iter(0..count / 100)
            .map(Ok)
            .try_for_each_concurrent(8, read)
            .await?)
    }

    pub fn call(&self, method: reqwest::Method, path: &str) -> reqwest::RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(KEY)
    }

    /// Sends `PUT`s of (path, body), many at once.
    pub async fn put_all(
        &self,
        calls: impl Iterator<Item = (String, String)>,
    ) -> anyhow::Result<()> {
        let put = async |(path, body): (String, String)| {
            self.call(reqwest::Method::PUT, &path)
                .body(body)
                .send()
                .await?
                .error_for_status()?
                .bytes()
                .await
                .map(drop)
        };
        Ok(futures_util::stream::iter(calls).map(Ok).try_for_each_concurrent(256, put).await?)
    }

    /// The sum of the samples whose lines contain `text`.
    pub async fn metric(&self, text: &str) -> anyhow::Result<f64> {
        let metrics = self.call(reqwest::Method::GET, "/metrics").send().await?.text().await?;
        let lines = metrics.lines().filter(|line| !line.starts_with('#') && line.contains(text));
        lines.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
    }

    pub async fn resident_mb(&self) -> anyhow::Result<f64> {
        let ps = Command::new("ps").args(["-o", "rss=", "-p", &self.pid()?]).output().await?;
        Ok(String::from_utf8(ps.stdout)?.trim().parse::<f64>()? * 1024.0 / 1e6)
    }

    pub async fn stop(mut self) -> anyhow::Result<()> {
        Command::new("sh").args(["-c", &format!("kill {}", self.pid()?)]).status().await?;
        ensure!(self.process.wait().await?.success(), "{} did not stop cleanly", self.name);
        Ok(())
    }

    fn pid(&self) -> anyhow::Result<String> {
        Ok(self.process.id().context("it has exited")?.to_string())
    }

    pub async fn wrk(&self, load: Load<'_>, seconds: u32) -> anyhow::Result<Run> {
        let output = Command::new("wrk")
            .args(["-t1", &format!("-c{}", load.connections), &format!("-d{seconds}s")])
            .args(["--timeout", "30s", "-s", SCRIPT, &self.url, "--"])
            .args(load.work.split(' '))
            .envs([("KEY", KEY), ("TOKENS", load.tokens)])
            .kill_on_drop(true)
            .output()
            .await
            .context("can't run wrk")?;
        match String::from_utf8_lossy(&output.stdout).lines().last().map(serde_json::from_str) {
            Some(Ok(run)) => Ok(run),
            _ => bail!("wrk failed: {output:?}"),
        }
    }
}
