//! A TCP proxy that loses or holds back chosen messages, to force a race into one order. It can
//! also make a whole link slow or deaf.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, oneshot, watch};

/// What becomes of the first request that contains a trap's text.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    /// It waits until the trap is dropped.
    HoldRequest,
    /// The server runs it, and its reply waits until the trap is dropped.
    HoldReply,
    /// The link is cut before the server sees it.
    LoseRequest,
    /// The server runs it, and the link is cut in place of the reply.
    LoseReply,
    /// The client's side is cut at once, and the server gets it when the trap is dropped.
    DeliverLate,
}

struct Armed {
    text: &'static str,
    fate: Fate,
    sprung: oneshot::Sender<()>,
    released: oneshot::Receiver<()>,
}

impl Armed {
    async fn spring_and_wait(self) {
        let _ = self.sprung.send(());
        let _ = self.released.await;
    }
}

pub struct Trap {
    sprung: oneshot::Receiver<()>,
    _release: oneshot::Sender<()>,
}

impl Trap {
    pub async fn sprung(&mut self) {
        let sprung = tokio::time::timeout(Duration::from_secs(30), &mut self.sprung);
        sprung.await.expect("the trap never sprang").unwrap();
    }
}

#[derive(Clone)]
pub struct Proxy {
    pub address: String,
    server: Arc<Mutex<String>>,
    delay: Arc<Mutex<Duration>>,
    losing_replies: watch::Sender<bool>,
    traps: Arc<Mutex<Vec<Armed>>>,
    cut: watch::Sender<bool>,
    cut_at: Arc<Mutex<Option<&'static str>>>,
    silence: Arc<Notify>,
}

impl Proxy {
    pub async fn to(server: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let proxy = Self {
            address,
            server: Arc::new(Mutex::new(server.to_owned())),
            delay: Arc::default(),
            losing_replies: watch::Sender::new(false),
            traps: Arc::default(),
            cut: watch::Sender::new(false),
            cut_at: Arc::default(),
            silence: Arc::default(),
        };
        let shared = proxy.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (server, proxy, mut cut) =
                    (shared.server.lock().clone(), shared.clone(), shared.cut.subscribe());
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = cut.wait_for(|cut| *cut) => {}
                        _ = proxy.relay(client, server) => {}
                    }
                });
            }
        });
        proxy
    }

    pub fn trap(&self, text: &'static str, fate: Fate) -> Trap {
        let ((spring, sprung), (release, released)) = (oneshot::channel(), oneshot::channel());
        self.traps.lock().push(Armed { text, fate, sprung: spring, released });
        Trap { sprung, _release: release }
    }

    /// Cuts the link that next brings `text` from the server, before the client has it.
    pub fn cut_at(&self, text: &'static str) {
        *self.cut_at.lock() = Some(text);
    }

    pub fn has_cut(&self) -> bool {
        self.cut_at.lock().is_none()
    }

    /// Has every link that is open now stay open and carry nothing more.
    pub fn silence(&self) {
        self.silence.notify_waiters();
    }

    /// Drops every link, and new ones too while `cut`.
    pub fn cut(&self, cut: bool) {
        self.cut.send_replace(cut);
    }

    /// Sends new links to another server.
    pub fn redirect(&self, server: &str) {
        server.clone_into(&mut self.server.lock());
    }

    /// Holds up every message, either way.
    pub fn slow(&self, delay: Duration) {
        *self.delay.lock() = delay;
    }

    /// Lets requests through, and no reply. A link that has lost one is cut when this ends.
    pub fn lose_replies(&self, lose: bool) {
        self.losing_replies.send_replace(lose);
    }

    async fn dawdle(&self) {
        let delay = *self.delay.lock();
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
    }

    /// Ends a link that has lost a reply.
    async fn relay_requests(
        &self,
        mut client: TcpStream,
        mut server: TcpStream,
    ) -> std::io::Result<()> {
        let ((mut replies, mut requests), mut nowhere) = (server.split(), tokio::io::sink());
        let mut losing = self.losing_replies.subscribe();
        tokio::select! {
            ended = tokio::io::copy(&mut client, &mut requests) => ended.map(drop),
            ended = tokio::io::copy(&mut replies, &mut nowhere) => ended.map(drop),
            _ = losing.wait_for(|losing| !losing) => Ok(()),
        }
    }

    fn trap_for(&self, request: &[u8]) -> Option<Armed> {
        let mut traps = self.traps.lock();
        let found =
            traps.iter().position(|trap| String::from_utf8_lossy(request).contains(trap.text))?;
        Some(traps.remove(found))
    }

    async fn relay(&self, mut client: TcpStream, server: String) -> std::io::Result<()> {
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (mut request, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        let mut on_reply: Option<Armed> = None;
        let mut silenced = std::pin::pin!(self.silence.notified());
        loop {
            tokio::select! {
                () = &mut silenced => std::future::pending().await,
                read = client.read(&mut request) => {
                    let request = &request[..read?];
                    if request.is_empty() {
                        return Ok(());
                    }
                    match self.trap_for(request) {
                        Some(trap) if trap.fate == Fate::HoldRequest => trap.spring_and_wait().await,
                        Some(trap) if trap.fate == Fate::LoseRequest => {
                            let _ = trap.sprung.send(());
                            return Ok(());
                        }
                        Some(trap) if trap.fate == Fate::DeliverLate => {
                            client.shutdown().await?;
                            trap.spring_and_wait().await;
                            server.write_all(request).await?;
                            return server.read(&mut reply).await.map(drop);
                        }
                        trap => on_reply = trap.or(on_reply),
                    }
                    self.dawdle().await;
                    server.write_all(request).await?;
                }
                read = server.read(&mut reply) => {
                    let reply = &reply[..read?];
                    let cut = self.cut_at.lock().take_if(|text| String::from_utf8_lossy(reply).contains(*text));
                    match on_reply.take() {
                        _ if reply.is_empty() || cut.is_some() => return Ok(()),
                        Some(trap) if trap.fate == Fate::LoseReply => {
                            // The rest of the reply is read, so that the server isn't interrupted.
                            client.shutdown().await?;
                            let _ = trap.sprung.send(());
                            return tokio::io::copy(&mut server, &mut tokio::io::sink()).await.map(drop);
                        }
                        Some(trap) => trap.spring_and_wait().await,
                        None => {}
                    }
                    if *self.losing_replies.borrow() {
                        return self.relay_requests(client, server).await;
                    }
                    self.dawdle().await;
                    client.write_all(reply).await?;
                }
            }
        }
    }
}
