//! Shoppers: deductions, carts and their steps, restocks, and reads.

use std::time::Duration;

use rand::RngExt;
use serde::Deserialize;

use super::http::{Reply, Request};
use super::{Caller, Client, Load};
use crate::history::{
    Answer, Area, Ask, Cause, Level, LevelRead, Movement, Order, OrderCall, Restock, Sku, Span,
    Status,
};

pub const SKUS: usize = 16;
/// SKUs below this one sell out again and again. The rest never do.
pub const SCARCE: usize = 8;
const LOT: i32 = 60;
const PLENTY: i32 = 1_000_000_000;
const HOLD_SECONDS: i64 = 3;

pub async fn open(caller: &mut Caller) {
    for sku in 0..SKUS {
        let units = if sku < SCARCE { LOT } else { PLENTY };
        let body = format!(r#"{{"on_hand":{units}}}"#);
        let request = Request::new("PUT", format!("/v1/stock/s{sku}"), body);
        caller.call(request, |reply| (reply.status < 300).then_some(())).await;
        caller.load.history.borrow_mut().opening.push(units);
    }
}

pub async fn shop(mut client: Client) {
    let load = client.caller.load.clone();
    let mut twin = Caller::new(&load, Area::Stock, 0);
    while client.goes_on().await {
        twin.home = client.caller.home + 1;
        let sku = client.rng.random_range(0..SKUS);
        match client.rng.random_range(0..if load.naive { 45 } else { 100 }) {
            0..45 => drop(buy(&mut client, &mut twin, Status::Fulfilled, HOLD_SECONDS).await),
            45..70 => check_out(&mut client, &mut twin).await,
            70..74 => hesitate(&mut client, &mut twin).await,
            74..99 => {
                let request = Request::get(format!("/v1/stock/s{sku}"));
                read_level(&mut client.caller, sku, request).await;
            }
            _ => {
                let (newest, _) = movements(&mut client.caller, sku, "limit=1").await;
                load.history.borrow_mut().glimpses.extend(newest.into_iter().map(|it| (sku, it)));
            }
        }
    }
}

/// Places an order, now and then on two instances at once. Returns its id if it was taken.
async fn buy(
    client: &mut Client,
    twin: &mut Caller,
    first: Status,
    hold_seconds: i64,
) -> Option<usize> {
    let size = if first == Status::Fulfilled { 1 } else { client.rng.random_range(1..=3) };
    let skus = rand::seq::index::sample(&mut client.rng, SKUS, size);
    let lines = skus.iter().map(|sku| (sku, client.rng.random_range(1..=3))).collect();
    let id = {
        let orders = &mut twin.load.history.borrow_mut().orders;
        orders.push(Order { lines, first, hold_seconds, calls: Vec::new() });
        orders.len() - 1
    };
    let answer = if client.one_in(20) && !twin.load.naive {
        tokio::join!(ask(&mut client.caller, id, Ask::Place), ask(twin, id, Ask::Place)).0
    } else {
        ask(&mut client.caller, id, Ask::Place).await
    };
    match answer? {
        Answer::Done(_) => return Some(id),
        Answer::Short(_) if !client.one_in(6) => {}
        // A baseline doesn't name the short lines.
        Answer::Short(short) => {
            restock(&mut client.caller, short.first().map_or(skus.index(0), |line| line.0)).await;
        }
        Answer::Forbidden(_) => {}
    }
    None
}

async fn check_out(client: &mut Client, twin: &mut Caller) {
    let Some(id) = buy(client, twin, Status::Held, HOLD_SECONDS).await else { return };
    client.goes_on().await;
    let (choice, caller) = (client.rng.random_range(0..10), &mut client.caller);
    let answer = match choice {
        0..6 => ask(caller, id, Ask::Confirm).await,
        6..8 => ask(caller, id, Ask::Release).await,
        _ => tokio::join!(ask(caller, id, Ask::Confirm), ask(twin, id, Ask::Release)).0,
    };
    client.goes_on().await;
    let last = match (answer, client.rng.random_range(0..4)) {
        (Some(Answer::Done(Status::Confirmed)), 0) => Ask::Cancel,
        (Some(Answer::Done(Status::Confirmed)), 1 | 2) => Ask::Fulfill,
        (_, 0 | 1) => Ask::Look,
        _ => Ask::Place,
    };
    ask(&mut client.caller, id, last).await;
}

/// Abandons a cart, or pays just around its deadline.
async fn hesitate(client: &mut Client, twin: &mut Caller) {
    let Some(id) = buy(client, twin, Status::Held, 1).await else { return };
    if client.one_in(4) {
        tokio::time::sleep(Duration::from_millis(client.rng.random_range(900..1_100))).await;
        if ask(&mut client.caller, id, Ask::Confirm).await != Some(Answer::Done(Status::Confirmed))
        {
            ask(&mut client.caller, id, Ask::Reacquire).await;
        }
    }
}

async fn ask(caller: &mut Caller, id: usize, ask: Ask) -> Option<Answer> {
    let request = request(&caller.load.history.borrow().orders[id], format!("o{id}"), ask);
    let outcome = caller.call(request, answer).await;
    let call = OrderCall { span: outcome.span, ask, answer: outcome.answer.clone() };
    let calls = &mut caller.load.history.borrow_mut().orders[id].calls;
    calls.reserve_exact(1);
    calls.push(call);
    outcome.answer
}

fn request(order: &Order, id: String, ask: Ask) -> Request {
    let step = |name, body: &str| (format!("/v1/reservations/{id}/{name}"), body.to_owned());
    let (path, body) = match ask {
        Ask::Look => return Request::get(format!("/v1/reservations/{id}")),
        Ask::Place if order.first == Status::Fulfilled => {
            let (sku, quantity) = order.lines[0];
            (format!("/v1/stock/s{sku}/deductions"), format!(r#"{{"quantity":{quantity}}}"#))
        }
        Ask::Place => {
            let line =
                |(sku, units): &(Sku, i32)| format!(r#"{{"sku":"s{sku}","quantity":{units}}}"#);
            let (lines, hold) = (Vec::from_iter(order.lines.iter().map(line)), order.hold_seconds);
            let body = format!(r#"{{"lines":[{}],"hold_seconds":{hold}}}"#, lines.join(","));
            ("/v1/reservations".into(), body)
        }
        Ask::Confirm => step("confirm", ""),
        Ask::Reacquire => {
            let (path, body) = step("confirm", r#"{"reacquire":true}"#);
            return Request::keyed(path, format!("{id}-late"), body);
        }
        Ask::Release => step("release", ""),
        Ask::Fulfill => step("fulfill", ""),
        Ask::Cancel => step("cancel", ""),
    };
    Request::keyed(path, id, body)
}

fn answer(reply: &Reply) -> Option<Answer> {
    #[derive(Deserialize)]
    struct Reservation<'r> {
        status: &'r str,
    }
    if reply.status != 409 {
        return reply.json::<Reservation>()?.status.parse().ok().map(Answer::Done);
    }
    let problem = reply.problem()?;
    if problem.code == "insufficient_stock" {
        let lines = problem.lines.iter().map(|line| Some((number(line.sku)?, line.available)));
        return lines.collect::<Option<_>>().map(Answer::Short);
    }
    problem.code.strip_prefix("reservation_")?.parse().ok().map(Answer::Forbidden)
}

/// The number in a name such as `s3` or `o17`.
fn number<T: std::str::FromStr>(name: &str) -> Option<T> {
    name.get(1..)?.parse().ok()
}

async fn restock(caller: &mut Caller, sku: Sku) {
    let id = {
        let restocks = &mut caller.load.history.borrow_mut().restocks;
        restocks.push(Restock { span: Span::default(), sku, units: LOT, in_sql: false });
        restocks.len() - 1
    };
    let body = format!(r#"{{"delta":{LOT},"reason":"r{id}"}}"#);
    let request = Request::keyed(format!("/v1/stock/s{sku}/adjustments"), format!("r{id}"), body);
    let span = read_level(caller, sku, request).await;
    caller.load.history.borrow_mut().restocks[id].span = span;
}

/// Sends a request whose answer is a level.
pub async fn read_level(caller: &mut Caller, sku: Sku, request: Request) -> Span {
    #[derive(Deserialize)]
    struct Available {
        available: i32,
    }
    let read = |reply: &Reply| Some((reply.json()?, reply.json::<Available>()?.available));
    let outcome = caller.call(request, read).await;
    let span = outcome.span;
    let read = outcome.answer.map(|(level, available)| LevelRead { span, sku, level, available });
    caller.load.history.borrow_mut().level_reads.extend(read);
    span
}

/// One page, newest first, and the next one's cursor.
pub async fn movements(
    caller: &mut Caller,
    sku: Sku,
    query: &str,
) -> (Vec<Movement>, Option<String>) {
    #[derive(Deserialize)]
    struct Page<'r> {
        #[serde(borrow)]
        items: Vec<Item<'r>>,
        next_cursor: Option<String>,
    }
    let load = caller.load.clone();
    let read = |reply: &Reply| {
        let Page { items, next_cursor } = reply.json()?;
        Some((items.iter().map(|item| item.read(&load)).collect::<Option<_>>()?, next_cursor))
    };
    let request = Request::get(format!("/v1/stock/s{sku}/movements?{query}"));
    caller.call(request, read).await.answer.unwrap_or_default()
}

#[derive(Deserialize)]
struct Item<'r> {
    seq: u32,
    at: &'r str,
    kind: &'r str,
    reservation: Option<&'r str>,
    reason: Option<&'r str>,
    on_hand_delta: i32,
    held_delta: i32,
    confirmed_delta: i32,
    on_hand: i32,
    held: i32,
    confirmed: i32,
}

impl Item<'_> {
    fn read(&self, load: &Load) -> Option<Movement> {
        let cause = match self.kind {
            "set" => Cause::Opening,
            "external" => Cause::Sql,
            "adjusted" => Cause::Restock(number(self.reason?)?),
            status => Cause::Order(number(self.reservation?)?, status.parse().ok()?),
        };
        let level = |on_hand, held, confirmed| Level { on_hand, held, confirmed };
        Some(Movement {
            seq: self.seq,
            at: load.time_of(self.at)?,
            cause,
            change: level(self.on_hand_delta, self.held_delta, self.confirmed_delta),
            balance: level(self.on_hand, self.held, self.confirmed),
        })
    }
}
