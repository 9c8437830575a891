//! MySQL: connections, migrations, and sessions that send several statements a round trip.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures_util::TryStreamExt;
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlPoolOptions, MySqlRow};
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, ConnectOptions, Either, Executor, FromRow, MySqlConnection, MySqlPool};
use tokio::time::{sleep, timeout};

use super::sql::{Sql, sql};
use super::tasks::Tasks;
use super::{Health, Unavailable};

const CONNECTIONS: u32 = 32;
const CONNECT_DEADLINE: Duration = Duration::from_secs(2);
const ROUND_TRIP_DEADLINE: Duration = Duration::from_secs(4);
const PROBE_EVERY: Duration = Duration::from_millis(250);

/// The optimizer settings keep a long `IN` list a walk over the primary key, in key order.
const SESSION_SETTINGS: &str = "\
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
    SET autocommit = 1, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', \
        innodb_lock_wait_timeout = 1, lock_wait_timeout = 2, \
        net_read_timeout = 3, net_write_timeout = 3 \
        /*!80000 , range_optimizer_max_mem_size = 0 */ \
        /*M! , in_predicate_conversion_threshold = 0 */";

/// Has MySQL free the locks of an instance that freezes mid-transaction. It would close an idle
/// connection too, so it is set for a session's first transaction and undone on release.
const IMPATIENT: &str = "SET wait_timeout = 3";
const BEGIN: &[&str] = &["BEGIN"];
const BEGIN_SNAPSHOT: &[&str] = &[
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
    "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
];
const COMMIT: &[&str] = &["COMMIT"];
const ROLLBACK: &[&str] = &["ROLLBACK"];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sql(#[from] sqlx::Error),
    #[error("MySQL did not answer in time")]
    Timeout,
    #[error("MySQL is down")]
    Down,
    #[error("too much for one transaction")]
    TooLarge,
}

/// What a failure says about trying again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    DuplicateKey,
    Deadlock,
    /// A statement gave up waiting for a lock.
    Locked,
    /// Something about this statement, or the rows that it read.
    Statement,
    /// The link or the server. What was sent may or may not have run.
    Connection,
}

impl Error {
    pub fn cause(&self) -> Cause {
        let number = match self {
            Self::Sql(sqlx::Error::Database(error)) => {
                error.downcast_ref::<MySqlDatabaseError>().number()
            }
            Self::Sql(sqlx::Error::ColumnDecode { .. } | sqlx::Error::Decode(_)) => {
                return Cause::Statement;
            }
            Self::TooLarge => return Cause::Statement,
            _ => return Cause::Connection,
        };
        match number {
            // The second is how a write that checks a version says that it has lost.
            1062 | 1048 => Cause::DuplicateKey,
            1213 => Cause::Deadlock,
            // InnoDB's timeout, then MariaDB's and MySQL's for `Sql::within`.
            1205 | 1969 | 3024 => Cause::Locked,
            // Shutting down, read-only (demoted by a failover), killed, or idle for too long.
            1053 | 1290 | 1317 | 1836 | 1927 | 4031 => Cause::Connection,
            _ => Cause::Statement,
        }
    }
}

impl From<Error> for Unavailable {
    fn from(error: Error) -> Self {
        match error.cause() {
            Cause::Locked => Self::Locked,
            _ => Self::Database,
        }
    }
}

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
    pool: MySqlPool,
    pub health: Health,
}

impl MySql {
    /// Connects, and applies pending migrations.
    pub async fn open(url: &str) -> anyhow::Result<Self> {
        ensure!(url.starts_with("mysql://"), "expected mysql://user:password@host:port/database");
        let options: MySqlConnectOptions = url.parse()?;
        ensure!(options.get_database().is_some(), "the URL names no database");
        // Statements hold users' data.
        let options = options.disable_statement_logging();

        let address = format!("{}:{}", options.get_host(), options.get_port());
        let connection = timeout(2 * CONNECT_DEADLINE, options.connect()).await;
        let connection = connection.map_err(|_| Error::Timeout).and_then(|c| Ok(c?));
        let mut connection = connection.map_err(|e| anyhow!("can't connect to {address}: {e}"))?;
        migrate(&mut connection).await?;

        let pool = MySqlPoolOptions::new()
            .max_connections(CONNECTIONS)
            .acquire_timeout(CONNECT_DEADLINE)
            .after_connect(|connection, _| {
                Box::pin(async { connection.execute(SESSION_SETTINGS).await.map(drop) })
            })
            .connect_lazy_with(options);
        let health = Health::new("mysql");
        Ok(Self { pool, health })
    }

    /// Keeps `health` current, so that requests fail at once while MySQL is down.
    pub fn watch(&self, tasks: &Tasks) {
        let health = self.health.clone();
        let mut session = self.session();
        session.health = None;
        tasks.chore(async move {
            loop {
                health.report(&session.run([sql!["DO 1"]]).await);
                sleep(PROBE_EVERY).await;
            }
        });
    }

    pub async fn answers(&self) -> bool {
        self.session().run([sql!["DO 1"]]).await.is_ok()
    }

    pub fn database(&self) -> String {
        self.pool.connect_options().get_database().unwrap_or_default().into()
    }

    /// A name for this database that no other deployment has.
    pub async fn deployment(&self) -> anyhow::Result<String> {
        let name = sql!["SELECT CAST(CONCAT(id, DATABASE()) AS BINARY) FROM deployment"];
        let [rows] = self.session().run([name]).await?;
        let (name,): (Vec<u8>,) = decode_one(&rows).context("can't read the deployment table")?;
        Ok(String::from_utf8(name)?)
    }

    pub fn session(&self) -> Session {
        Session {
            pool: self.pool.clone(),
            health: Some(self.health.clone()),
            connection: None,
            opening: &[],
            in_transaction: false,
            impatient: false,
            deadline: ROUND_TRIP_DEADLINE,
        }
    }
}

async fn migrate(connection: &mut MySqlConnection) -> anyhow::Result<()> {
    let migrator = sqlx::migrate!();
    // Asked first, so that an account that may not change the schema can start on a current one.
    let applied = "SELECT checksum FROM _sqlx_migrations WHERE success ORDER BY version";
    let applied: Result<Vec<Vec<u8>>, _> =
        sqlx::query_scalar(applied).fetch_all(&mut *connection).await;
    if applied.is_ok_and(|applied| migrator.iter().map(|m| &*m.checksum).eq(&applied)) {
        return Ok(());
    }
    // Instances that start together take turns. MariaDB doesn't honour the wait that sqlx asks for.
    connection
        .execute("DO GET_LOCK(SHA2(CONCAT('stockade migrations ', DATABASE()), 256), 3600)")
        .await?;
    migrator.run(connection).await.map_err(|error| anyhow!("can't migrate the database: {error}"))
}

/// One connection, taken from the pool when first needed and kept, since the pool pings on every
/// checkout. Each call is one round trip with a deadline.
pub struct Session {
    pool: MySqlPool,
    health: Option<Health>,
    connection: Option<PoolConnection<sqlx::MySql>>,
    /// Statements that go ahead of the next call's.
    opening: &'static [&'static str],
    in_transaction: bool,
    impatient: bool,
    deadline: Duration,
}

impl Session {
    /// For scans, which take longer than a request may.
    #[must_use]
    pub fn patient(self) -> Self {
        self.with_deadline(Duration::from_secs(600))
    }

    #[must_use]
    pub fn with_deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Starts a transaction with the next call. Any error ends it.
    pub fn begin(&mut self) {
        self.opening = BEGIN;
    }

    /// Starts a read-only transaction in which every read sees the same moment.
    pub fn begin_snapshot(&mut self) {
        self.opening = BEGIN_SNAPSHOT;
    }

    /// Runs statements, and returns each one's rows. Outside a transaction they must be safe to
    /// run twice.
    pub async fn run<const N: usize>(
        &mut self,
        statements: [Sql; N],
    ) -> Result<[Vec<MySqlRow>; N], Error> {
        let (opening, may_be_stale) =
            (self.opening, self.connection.is_some() && !self.in_transaction);
        match self.collect(&statements, &[]).await {
            // MySQL may have closed a kept connection long ago, and be fine now.
            Err(error @ Error::Sql(_)) if may_be_stale && error.cause() == Cause::Connection => {
                self.opening = opening;
                self.collect(&statements, &[]).await
            }
            result => result,
        }
    }

    /// Runs statements and commits. MySQL stops at the first that fails.
    pub async fn commit<const N: usize>(
        &mut self,
        statements: [Sql; N],
    ) -> Result<[Vec<MySqlRow>; N], Error> {
        self.collect(&statements, COMMIT).await
    }

    pub async fn rollback(&mut self) {
        self.opening = &[];
        if self.in_transaction && self.exchange(&[], ROLLBACK, |_, _| Ok(())).await.is_err() {
            self.disconnect();
        }
    }

    /// Deletes some of the rows that `from_where` names, and says whether there were any. It looks
    /// first, so an idle service writes nothing.
    pub async fn prune(&mut self, from_where: Sql) -> Result<bool, Error> {
        let [any] = self.run([sql!["SELECT 1", from_where.clone(), " LIMIT 1"]]).await?;
        if !any.is_empty() {
            self.run([sql!["DELETE", from_where, " LIMIT 5000"]]).await?;
        }
        Ok(!any.is_empty())
    }

    pub async fn count(&mut self, table: &'static str) -> Result<i64, Error> {
        let [rows] = self.run([sql!["SELECT COUNT(*) FROM ", table]]).await?;
        decode_one(&rows).map(|(count,)| count)
    }

    /// Hands over a statement's rows as they arrive, however many there are.
    pub async fn scan<T: for<'r> FromRow<'r, MySqlRow>>(
        &mut self,
        statement: Sql,
        mut each: impl FnMut(T),
    ) -> Result<(), Error> {
        self.send(&[statement], &[], |_, row| T::from_row(&row).map(&mut each)).await
    }

    async fn collect<const N: usize>(
        &mut self,
        statements: &[Sql; N],
        closing: &[&str],
    ) -> Result<[Vec<MySqlRow>; N], Error> {
        let mut results = [const { Vec::new() }; N];
        let keep = |statement: usize, row| {
            results[statement].push(row);
            Ok(())
        };
        self.send(statements, closing, keep).await?;
        Ok(results)
    }

    async fn send(
        &mut self,
        statements: &[Sql],
        closing: &[&str],
        on_row: impl FnMut(usize, MySqlRow) -> sqlx::Result<()>,
    ) -> Result<(), Error> {
        let result = self.exchange(statements, closing, on_row).await;
        if let Err(error) = &result {
            match error.cause() {
                Cause::Connection => self.disconnect(),
                Cause::Statement => tracing::error!(%error, "statement failed"),
                Cause::DuplicateKey | Cause::Deadlock | Cause::Locked => {}
            }
            self.rollback().await;
        }
        result
    }

    async fn exchange(
        &mut self,
        statements: &[Sql],
        closing: &[&str],
        mut on_row: impl FnMut(usize, MySqlRow) -> sqlx::Result<()>,
    ) -> Result<(), Error> {
        let (sent, texts): (Vec<usize>, Vec<&str>) =
            statements.iter().enumerate().filter_map(|(i, sql)| Some((i, sql.text()?))).unzip();
        if texts.is_empty() && closing.is_empty() {
            return Ok(());
        }
        if self.health.as_ref().is_some_and(|health| !health.is_up()) {
            return Err(Error::Down);
        }
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(self.pool.acquire().await?),
        };
        let mut opening = std::mem::take(&mut self.opening);
        if opening == BEGIN && !std::mem::replace(&mut self.impatient, true) {
            opening = &[IMPATIENT, "BEGIN"];
        }
        self.in_transaction |= !opening.is_empty();

        let text = [opening, &texts, closing].concat().join(";");
        let read_replies = async {
            let mut replies = connection.fetch_many(AssertSqlSafe(text));
            let mut finished = 0;
            while let Some(reply) = replies.try_next().await? {
                match reply {
                    Either::Left(_) => finished += 1,
                    Either::Right(row) => on_row(sent[finished - opening.len()], row)?,
                }
            }
            Ok::<(), Error>(())
        };
        timeout(self.deadline, read_replies).await.map_err(|_| Error::Timeout)??;
        self.in_transaction &= closing.is_empty();
        Ok(())
    }

    fn disconnect(&mut self) {
        drop(self.connection.take().map(PoolConnection::detach));
        (self.in_transaction, self.impatient) = (false, false);
    }

    /// Waits for work. If that takes long, the connection goes back to the pool meanwhile.
    pub async fn idle<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        if let Ok(work) = timeout(Duration::from_secs(1), &mut work).await {
            return work;
        }
        self.release();
        work.await
    }

    /// Gives the connection back to the pool, until the next call.
    pub fn release(&mut self) {
        if self.in_transaction {
            self.disconnect();
        }
        if let Some(mut connection) = self.connection.take()
            && std::mem::take(&mut self.impatient)
        {
            tokio::spawn(async move { connection.execute("SET wait_timeout = DEFAULT").await });
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.release();
    }
}
