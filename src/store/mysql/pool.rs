//! Connections to the server that is behind the address now.

use std::time::Duration;

use sqlx::mysql::{MySqlConnectOptions, MySqlPoolOptions};
use sqlx::pool::PoolConnection;
use sqlx::{Executor, MySqlPool};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::Error;
use super::probe::Settings;

const CONNECTIONS: u32 = 32;
pub const CONNECT_DEADLINE: Duration = Duration::from_secs(2);

/// The optimizer settings keep a long `IN` list a walk over the primary key, in key order.
const SESSION_SETTINGS: &str = "\
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
    SET autocommit = 1, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', \
        innodb_lock_wait_timeout = 1, lock_wait_timeout = 2, \
        net_read_timeout = 3, net_write_timeout = 3 \
        /*!80000 , range_optimizer_max_mem_size = 0 */ \
        /*M! , in_predicate_conversion_threshold = 0 */";

#[derive(Clone)]
pub struct Pool {
    connections: MySqlPool,
    /// A connection works only while the runtime that opened it does, and an HTTP worker's ends early.
    runtime: Handle,
    /// Its server has hung, gone or been demoted. Calls in flight end, and no connection is used again.
    pub retired: CancellationToken,
}

impl Pool {
    pub fn new(options: MySqlConnectOptions) -> Self {
        let connections = MySqlPoolOptions::new()
            .max_connections(CONNECTIONS)
            .acquire_timeout(CONNECT_DEADLINE)
            .after_connect(|connection, _| {
                Box::pin(async {
                    // For a while after a switch, the address may lead to either server.
                    Settings::of_primary(connection).await?;
                    connection.execute(SESSION_SETTINGS).await.map(drop)
                })
            })
            .connect_lazy_with(options);
        Self { connections, runtime: Handle::current(), retired: CancellationToken::new() }
    }

    pub async fn acquire(&self) -> Result<PoolConnection<sqlx::MySql>, Error> {
        let acquired = self.runtime.spawn(self.connections.acquire());
        let acquired = self.retired.run_until_cancelled(acquired).await.and_then(Result::ok);
        acquired.ok_or(Error::Down)?.map_err(|error| match error {
            // A server that doesn't answer has its pool retired before this.
            sqlx::Error::PoolTimedOut if self.connections.size() == CONNECTIONS => Error::Busy,
            error => error.into(),
        })
    }
}
