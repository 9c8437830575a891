//! A TCP proxy that loses or holds back chosen messages, to force a race into one order.

use std::sync::Arc;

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
        let sprung = tokio::time::timeout(std::time::Duration::from_secs(30), &mut self.sprung);
        sprung.await.expect("the trap never sprang").unwrap();
    }
}

#[derive(Clone)]
pub struct Proxy {
    pub address: String,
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
            traps: Arc::default(),
            cut: watch::Sender::new(false),
            cut_at: Arc::default(),
            silence: Arc::default(),
        };
        let (server, shared) = (server.to_owned(), proxy.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (server, proxy, mut cut) =
                    (server.clone(), shared.clone(), shared.cut.subscribe());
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
                    client.write_all(reply).await?;
                }
            }
        }
    }
}
