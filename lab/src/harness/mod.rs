//! Real servers that can be stopped, wiped and cut off, for the tests, the drill and the races.
//! Whatever goes wrong in here is a panic.

mod certificates;
mod instance;
mod mysql;
mod proxy;
mod redis;
mod redis_node;

use std::process::Stdio;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use tokio::process::{Child, Command};

pub use self::certificates::Certificates;
pub use self::instance::Instance;
pub use self::mysql::MySqlServer;
pub use self::proxy::{Fate, Proxy, Trap};
pub use self::redis::{RedisServer, Topology};
pub use self::redis_node::RedisNode;

/// From below the ephemeral range, so that no client socket takes it while its server is down.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next =
        || 10_000 + (std::process::id() * 499 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 9_000;
    let is_free = |port: &u16| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok();
    std::iter::repeat_with(|| next() as u16).find(is_free).unwrap()
}

pub fn signal(process: &Child, name: &str) {
    let kill = format!("kill -{name} {}", process.id().unwrap());
    assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

fn spawn(command: &mut Command) -> Child {
    command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap()
}

/// Waits for a condition, and says how long that took.
#[track_caller]
pub fn eventually(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = Duration> {
    let (caller, started) = (std::panic::Location::caller(), Instant::now());
    async move {
        while !condition().await {
            assert!(started.elapsed() < Duration::from_secs(40), "{caller}: never happened");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        started.elapsed()
    }
}
