//! One keep-alive connection. A general client would take the cores from the service.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub const KEY: &str = "drill-key-0123456789";

pub struct Request {
    pub method: &'static str,
    pub path: String,
    pub key: Option<String>,
    pub body: String,
}

impl Request {
    pub fn new(method: &'static str, path: String, body: String) -> Self {
        Self { method, path, key: None, body }
    }

    pub fn get(path: String) -> Self {
        Self::new("GET", path, String::new())
    }

    pub fn keyed(path: String, key: String, body: String) -> Self {
        Self { key: Some(key), ..Self::new("POST", path, body) }
    }

    pub fn may_be_repeated(&self) -> bool {
        self.method != "POST" || self.key.is_some()
    }

    pub fn encode(&self) -> String {
        let Self { method, path, key, body } = self;
        let key = key.as_ref().map(|key| format!("Idempotency-Key: {key}\r\n")).unwrap_or_default();
        format!(
            "{method} {path} HTTP/1.1\r\nHost: drill\r\nAuthorization: Bearer {KEY}\r\n\
             {key}Content-Length: {}\r\n\r\n{body}",
            body.len()
        )
    }
}

pub struct Reply {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Reply {
    /// The body of a success.
    pub fn json<'r, T: serde::Deserialize<'r>>(&'r self) -> Option<T> {
        serde_json::from_slice(&self.body).ok().filter(|_| self.status < 300)
    }

    pub fn problem(&self) -> Option<Problem<'_>> {
        serde_json::from_slice(&self.body).ok()
    }
}

#[derive(serde::Deserialize)]
pub struct Problem<'r> {
    pub code: &'r str,
    #[serde(default)]
    pub lines: Vec<ShortLine<'r>>,
}

#[derive(serde::Deserialize)]
pub struct ShortLine<'r> {
    pub sku: &'r str,
    pub available: i32,
}

pub struct Connection(TcpStream);

impl Connection {
    pub async fn open(address: &str) -> io::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self(stream))
    }

    pub async fn exchange(&mut self, request: &str) -> io::Result<Reply> {
        self.0.write_all(request.as_bytes()).await?;
        let mut bytes = Vec::with_capacity(1024);
        loop {
            if self.0.read_buf(&mut bytes).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if let Some((status, body_start)) = complete(&bytes)? {
                bytes.drain(..body_start);
                return Ok(Reply { status, body: bytes });
            }
        }
    }
}

/// The status and the place of the body, once all of it is there.
fn complete(bytes: &[u8]) -> io::Result<Option<(u16, usize)>> {
    let mut headers = [httparse::EMPTY_HEADER; 24];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(start) = head.parse(bytes).map_err(io::Error::other)? else {
        return Ok(None);
    };
    let length = head.headers.iter().find(|it| it.name.eq_ignore_ascii_case("content-length"));
    let length = length.and_then(|it| str::from_utf8(it.value).ok()?.parse().ok()).unwrap_or(0);
    Ok(head.code.zip((bytes.len() - start >= length).then_some(start)))
}
