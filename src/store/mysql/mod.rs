//! MySQL: opening it, and migrations.

mod error;
mod pool;
mod probe;
mod schema;
mod session;

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use parking_lot::RwLock;
use sqlx::mysql::{MySqlConnectOptions, MySqlRow};
use sqlx::{ConnectOptions, FromRow, MySqlConnection};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

pub use self::error::{Cause, Error};
use self::pool::{CONNECT_DEADLINE, Pool};
pub use self::probe::IS_READ_ONLY;
use self::probe::Settings;
pub use self::schema::OldSchema;
use self::schema::migrate;
pub use self::session::Session;
use super::sql::sql;
use super::{Health, Unavailable};
use crate::limits::QUEUE_WAIT;

const UNBATCHED_CONNECTIONS: usize = 6;

pub fn decode<T: for<'r> FromRow<'r, MySqlRow>>(rows: &[MySqlRow]) -> Result<Vec<T>, Error> {
    let decoded = rows.iter().map(T::from_row).collect::<Result<_, _>>();
    Ok(decoded.inspect_err(|error| tracing::error!(%error, "unreadable row"))?)
}

/// The one row of a `SELECT` that always has one.
pub fn decode_one<T: for<'r> FromRow<'r, MySqlRow>>(rows: &[MySqlRow]) -> Result<T, Error> {
    Ok(decode(rows)?.pop().ok_or(sqlx::Error::RowNotFound)?)
}

#[derive(Clone)]
pub struct MySql {
    options: Arc<MySqlConnectOptions>,
    pool: Arc<RwLock<Pool>>,
    turns: Arc<Semaphore>,
    pub health: Health,
    /// Down while the server has a setting that would have stopped the start.
    pub durability: Health,
}

impl MySql {
    pub async fn open(url: &str, old_schema: OldSchema) -> anyhow::Result<Self> {
        ensure!(url.starts_with("mysql://"), "expected mysql://user:password@host:port/database");
        let options: MySqlConnectOptions = url.parse()?;
        ensure!(options.get_database().is_some(), "the URL names no database");
        // Statements hold users' data.
        let options = options.disable_statement_logging();

        let mysql = Self {
            pool: Arc::new(Pool::new(options.clone()).into()),
            options: options.into(),
            turns: Semaphore::new(UNBATCHED_CONNECTIONS).into(),
            health: Health::new("mysql"),
            durability: Health::new("mysql_durability"),
        };
        migrate(&mut mysql.first_contact().await?.0, old_schema).await?;
        Ok(mysql)
    }

    async fn first_contact(&self) -> anyhow::Result<(MySqlConnection, Settings)> {
        let address = format!("{}:{}", self.options.get_host(), self.options.get_port());
        let connected = timeout(2 * CONNECT_DEADLINE, self.connect()).await;
        let connected = connected.unwrap_or(Err(Error::Timeout));
        connected.map_err(|error| anyhow!("can't connect to {address}: {error}"))
    }

    /// Outside the pool.
    async fn connect(&self) -> Result<(MySqlConnection, Settings), Error> {
        let mut connection = self.options.connect().await?;
        let settings = Settings::of_primary(&mut connection).await?;
        Ok((connection, settings))
    }

    fn pool(&self) -> Pool {
        self.pool.read().clone()
    }

    fn retire_pool(&self) {
        let fresh = Pool::new((*self.options).clone());
        std::mem::replace(&mut *self.pool.write(), fresh).retired.cancel();
    }

    pub async fn answers(&self) -> bool {
        matches!(self.session().run([sql!["DO 1"]]).await, Ok(_) | Err(Error::Busy))
    }

    pub fn database(&self) -> String {
        self.options.get_database().unwrap_or_default().into()
    }

    /// A name for this database that no other deployment has.
    pub async fn deployment(&self) -> anyhow::Result<String> {
        let name = sql!["SELECT CAST(CONCAT(id, DATABASE()) AS BINARY) FROM deployment"];
        let [rows] = self.session().run([name]).await?;
        let (name,): (Vec<u8>,) = decode_one(&rows).context("can't read the deployment table")?;
        Ok(String::from_utf8(name)?)
    }

    /// A session for a request that isn't batched. These take turns at a part of the pool, so that
    /// they can't crowd out batches and flushes.
    pub async fn aside(&self) -> Result<(Session, SemaphorePermit<'_>), Unavailable> {
        let turn = timeout(QUEUE_WAIT, self.turns.acquire()).await;
        let turn = turn.ok().and_then(Result::ok).ok_or(Unavailable::Overloaded)?;
        Ok((self.session(), turn))
    }

    pub fn session(&self) -> Session {
        Session::new(self.clone())
    }
}
