//! `stockade serve`: listens until SIGTERM, then finishes what it has accepted.

use std::net::TcpListener;
use std::time::Duration;

use actix_web::{HttpServer, web};
use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

use crate::api::{self, State};
use crate::config::ServeConfig;
use crate::service::Service;
use crate::store::mysql::OldSchema;

/// Longer than load balancers keep an idle connection, so that they are the ones to close it.
const KEEP_ALIVE: Duration = Duration::from_secs(75);
const BACKLOG: u32 = 4096;
const DRAIN_SECONDS: u64 = 20;

pub async fn run(config: &ServeConfig) -> anyhow::Result<()> {
    let keyring = api::Keyring::new(config)?;
    let metrics = api::install_metrics()?;
    let service = Service::open(&config.stores, config.binlog_url(), OldSchema::Upgrade).await?;
    let listener = listen(config)
        .with_context(|| format!("STOCKADE_LISTEN: can't listen on {}", config.listen))?;
    let address = listener.local_addr()?;
    service.start_chores(config).await;

    let state = web::Data::new(State::new(service.clone(), keyring, metrics, config));
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let draining = state.draining.clone();
    let stop = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("draining");
        draining.cancel();
    };

    let workers = config.workers.map_or_else(std::thread::available_parallelism, Ok)?;
    let server = HttpServer::new(move || api::app(state.clone()))
        .workers(workers.get())
        .keep_alive(KEEP_ALIVE)
        .tcp_nodelay(true)
        .shutdown_signal(stop)
        .shutdown_timeout(DRAIN_SECONDS)
        .listen(listener)?
        .run();
    tracing::info!(%address, "listening");
    server.await?;
    service.close().await;
    tracing::info!("stopped");
    Ok(())
}

fn listen(config: &ServeConfig) -> std::io::Result<TcpListener> {
    let socket = if config.listen.is_ipv4() {
        tokio::net::TcpSocket::new_v4()
    } else {
        tokio::net::TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(config.listen)?;
    socket.listen(BACKLOG)?.into_std()
}
