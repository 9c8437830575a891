//! Clients that like, unlike, increment and read counts.

use std::ops::Range;

use rand::RngExt;

use super::http::{Reply, Request};
use super::{Caller, Client};
use crate::history::{Act, Count, CountCall, Shown, User};

pub const USUAL: Range<u8> = 0..16;
pub const SPARE: Range<u8> = 16..20;
/// Of one client, which is far more than it uses.
const USERS: User = 1 << 20;

struct Fan {
    item: u8,
    user: User,
    liked: bool,
}

pub async fn count(mut client: Client, number: u32) {
    let load = client.caller.load.clone();
    let mut serials = number * USERS..;
    let mut fans: [Option<Fan>; 2] = [None, None];
    let mut old_key = None;
    while client.goes_on().await {
        let resting = load.counts_rest.get();
        let n = client.rng.random_range(if resting { SPARE } else { USUAL });
        let fan = &mut fans[usize::from(resting)];
        match client.rng.random_range(0..if load.naive { 15 } else { 100 }) {
            0..15 => add(&mut client.caller, Count::Keyless(n), Act::Add(1), 1, None).await,
            15..42 => {
                let (delta, key) = (client.rng.random_range(-2..=5), serials.next());
                add(&mut client.caller, Count::Keyed(n), Act::Add(delta), delta, key).await;
                if old_key.is_none() || client.one_in(8) {
                    old_key = Some((Count::Keyed(n), delta, key));
                }
            }
            42..45 => {
                if let Some((count, delta, key)) = old_key {
                    add(&mut client.caller, count, Act::Repeat, delta, key).await;
                }
            }
            45..75 => {
                let newcomer = || Fan { item: n, user: serials.next().unwrap_or(0), liked: false };
                let liked = !client.one_in(3);
                let doubted =
                    vote(&mut client.caller, fan.get_or_insert_with(newcomer), liked).await;
                // A vote in doubt may still arrive, and would then rightly undo a later one.
                if doubted || client.one_in(40) {
                    *fan = None;
                }
            }
            75..85 => {
                if let Some(Fan { item, user, .. }) = *fan {
                    read(&mut client.caller, Count::Likes(item), Some(user), false).await;
                }
            }
            choice => {
                let count = [Count::Keyed, Count::Keyless, Count::Likes][choice % 3](n);
                let with_stored = client.one_in(10);
                read(&mut client.caller, count, None, with_stored).await;
            }
        }
    }
}

async fn add(caller: &mut Caller, count: Count, act: Act, delta: i32, key: Option<u32>) {
    let owed = if act == Act::Repeat { 0 } else { delta };
    owe(caller, count, owed);
    let (path, body) = (path(count) + "/increments", format!(r#"{{"delta":{delta}}}"#));
    let request =
        Request { key: key.map(|key| key.to_string()), ..Request::new("POST", path, body) };
    if send(caller, count, act, request).await.shown.is_none() {
        owe(caller, count, -owed);
    }
}

/// Says whether it was doubted.
async fn vote(caller: &mut Caller, fan: &mut Fan, liked: bool) -> bool {
    let count = Count::Likes(fan.item);
    owe(caller, count, i32::from(liked) - i32::from(fan.liked));
    fan.liked = liked;
    let path = format!("{}/users/{}", path(count), fan.user);
    let request = Request::new(if liked { "PUT" } else { "DELETE" }, path, String::new());
    send(caller, count, Act::Vote(fan.user, liked), request).await.span.doubted
}

pub async fn read(
    caller: &mut Caller,
    count: Count,
    user: Option<User>,
    with_stored: bool,
) -> Option<Shown> {
    let query = match user {
        Some(user) => format!("?user={user}"),
        None if with_stored => "?include=stored".into(),
        None => String::new(),
    };
    send(caller, count, Act::Read(user), Request::get(path(count) + &query)).await.shown
}

async fn send(caller: &mut Caller, count: Count, act: Act, request: Request) -> CountCall {
    let outcome = caller.call(request, |reply: &Reply| reply.json()).await;
    let call = CountCall { span: outcome.span, count, act, shown: outcome.answer };
    caller.load.history.borrow_mut().counts.push(call);
    call
}

fn owe(caller: &Caller, count: Count, delta: i32) {
    *caller.load.owed.borrow_mut().entry(count).or_default() += delta;
}

fn path(count: Count) -> String {
    match count {
        Count::Keyed(n) => format!("/v1/counters/keyed{n}"),
        Count::Keyless(n) => format!("/v1/counters/keyless{n}"),
        Count::Likes(n) => format!("/v1/likes/item{n}"),
    }
}
