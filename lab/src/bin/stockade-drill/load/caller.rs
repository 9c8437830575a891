//! Sends a request as docs/api.md says: after a timeout, a broken connection or a 503, again, and
//! to another instance.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Load;
use super::http::{Connection, Reply, Request};
use crate::check::{SLOW, TIMEOUT};
use crate::history::{Area, Micros, NEVER, Run, SECOND, Setback, Span};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
const GIVE_UP: Micros = 60 * SECOND;

pub struct Outcome<T> {
    pub span: Span,
    pub run: Run,
    pub answer: Option<T>,
}

enum Failure {
    NoEffect,
    InDoubt,
}

pub struct Caller {
    pub load: Rc<Load>,
    area: Area,
    /// The instance that gets each first attempt.
    pub home: usize,
    connections: Vec<Option<(Run, Connection)>>,
}

impl Caller {
    pub fn new(load: &Rc<Load>, area: Area, home: usize) -> Self {
        let connections = load.instances.borrow().iter().map(|_| None).collect();
        Self { load: load.clone(), area, home, connections }
    }

    /// `read` returns `None` for an answer that the API doesn't have for this request.
    pub async fn call<T>(
        &mut self,
        request: Request,
        read: impl FnOnce(&Reply) -> Option<T>,
    ) -> Outcome<T> {
        let (load, encoded) = (self.load.clone(), request.encode());
        let mut span = load.begin(self.area);
        let surprise = |what: &str| {
            let what = format!("{} {}: {what}", request.method, request.path);
            load.history.borrow_mut().surprises.push(what);
        };
        for attempt in 0.. {
            let instance = (self.home + attempt) % self.connections.len();
            span.sent = load.now();
            match self.attempt(instance, &encoded).await {
                Ok((run, reply)) => {
                    span.done = load.now();
                    if request.method != "GET" && reply.status < 300 {
                        load.note_write(self.area, instance, span);
                    }
                    let answer = read(&reply);
                    if answer.is_some() {
                        return Outcome { span, run, answer };
                    }
                    surprise(&format!("{} {}", reply.status, String::from_utf8_lossy(&reply.body)));
                    break;
                }
                Err(Failure::InDoubt) if !request.may_be_repeated() => break,
                Err(Failure::InDoubt) => span.doubted = true,
                Err(Failure::NoEffect) => {}
            }
            if load.now() - span.begun > GIVE_UP {
                // No promise bounds a wait for a level's lock, and an order may be left in doubt.
                if self.area != Area::Stock || request.method == "GET" {
                    surprise("no answer in a minute");
                }
                break;
            }
            sleep(RETRY_PAUSE).await;
        }
        Outcome { span: Span { done: NEVER, doubted: true, ..span }, run: 0, answer: None }
    }

    async fn attempt(&mut self, instance: usize, request: &str) -> Result<(Run, Reply), Failure> {
        let sent = self.load.now();
        let exchange = self.exchange(instance, request);
        let result = timeout(Duration::from_micros(TIMEOUT as u64), exchange).await;
        let result = result.unwrap_or(Err(Failure::InDoubt));

        let (done, status) = (self.load.now(), result.as_ref().ok().map(|(_, it)| it.status));
        if status.is_none_or(|status| status >= 500) || done - sent > SLOW {
            let setback = Setback { area: self.area, sent, done, status };
            self.load.history.borrow_mut().setbacks.push(setback);
        }
        let (run, reply) = result?;
        if reply.status < 500 {
            return Ok((run, reply));
        }
        Err(match reply.problem().map(|problem| problem.code) {
            Some("overloaded" | "locked") => Failure::NoEffect,
            _ => Failure::InDoubt,
        })
    }

    /// The connection is kept only if it has brought a whole reply.
    async fn exchange(&mut self, instance: usize, request: &str) -> Result<(Run, Reply), Failure> {
        let run = self.load.instances.borrow()[instance].0;
        let mut connection = match self.connections[instance].take() {
            Some((same, connection)) if same == run => connection,
            _ => {
                let address = self.load.instances.borrow()[instance].1.clone();
                Connection::open(&address).await.map_err(|_| Failure::NoEffect)?
            }
        };
        let reply = connection.exchange(request).await.map_err(|_| Failure::InDoubt)?;
        self.connections[instance] = Some((run, connection));
        if self.load.loses_answer() { Err(Failure::InDoubt) } else { Ok((run, reply)) }
    }
}
