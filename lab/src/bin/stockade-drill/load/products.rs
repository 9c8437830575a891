//! Clients that read and rename a few products, so that fills and invalidations keep meeting.

use rand::RngExt;

use super::http::{Reply, Request};
use super::{Caller, Client};
use crate::history::{Access, ProductCall, Run};

pub const PRODUCTS: usize = 32;

pub async fn open(caller: &mut Caller) {
    for product in 0..PRODUCTS {
        let body = r#"{"name":"new","price_minor":0,"currency":"EUR"}"#;
        send(caller, product, "PUT", body.into(), Access::Write).await;
    }
}

pub async fn browse(mut client: Client) {
    while client.goes_on().await {
        // The higher ones are written seldom, so that a stale copy of one would last.
        let [a, b] = [(); 2].map(|()| client.rng.random_range(0..PRODUCTS));
        if client.one_in(8) {
            let product = a * b / PRODUCTS;
            rename(&mut client.caller, product).await;
            read(&mut client.caller, product).await;
        } else {
            read(&mut client.caller, a).await;
        }
    }
}

pub async fn rename(caller: &mut Caller, product: usize) {
    let body = format!(r#"{{"name":"{}"}}"#, caller.load.now());
    send(caller, product, "PATCH", body, Access::Write).await;
}

pub async fn read(caller: &mut Caller, product: usize) {
    send(caller, product, "GET", String::new(), Access::Read).await;
}

async fn send(
    caller: &mut Caller,
    product: usize,
    method: &'static str,
    body: String,
    by: fn(Run) -> Access,
) {
    let request = Request::new(method, format!("/v1/products/p{product}"), body);
    let outcome = caller.call(request, |reply: &Reply| reply.json()).await;
    let (span, by) = (outcome.span, by(outcome.run));
    let call = outcome.answer.map(|row| ProductCall { span, product, by, row });
    caller.load.history.borrow_mut().products.extend(call);
}
