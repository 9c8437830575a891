//! Sessions, which send several statements a round trip.

use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::mysql::MySqlRow;
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Either, Executor, FromRow};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Cause, Error, MySql, decode_one};
use crate::store::sql::{Sql, sql};

const ROUND_TRIP_DEADLINE: Duration = Duration::from_secs(4);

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

/// One connection, taken from the pool when first needed and kept, since the pool pings on every
/// checkout. Each call is one round trip with a deadline.
pub struct Session {
    mysql: MySql,
    connection: Option<PoolConnection<sqlx::MySql>>,
    /// Of the pool that the connection came from.
    retired: CancellationToken,
    /// Statements that go ahead of the next call's.
    opening: &'static [&'static str],
    in_transaction: bool,
    impatient: bool,
    deadline: Duration,
}

impl Session {
    pub(super) fn new(mysql: MySql) -> Self {
        Self {
            retired: mysql.pool().retired,
            mysql,
            connection: None,
            opening: &[],
            in_transaction: false,
            impatient: false,
            deadline: ROUND_TRIP_DEADLINE,
        }
    }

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
        if !self.mysql.health.is_up() {
            return Err(Error::Down);
        }
        if self.retired.is_cancelled() && !self.in_transaction {
            self.disconnect();
        }
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => {
                let pool = self.mysql.pool();
                self.retired = pool.retired.clone();
                none.insert(pool.acquire().await?)
            }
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
        let replies = self.retired.run_until_cancelled(timeout(self.deadline, read_replies)).await;
        replies.ok_or(Error::Down)?.map_err(|_| Error::Timeout)??;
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
        if self.in_transaction || self.retired.is_cancelled() {
            self.disconnect();
        }
        if let Some(mut connection) = self.connection.take()
            && std::mem::take(&mut self.impatient)
        {
            tokio::spawn(async move {
                let reset = connection.execute("SET wait_timeout = DEFAULT");
                if timeout(ROUND_TRIP_DEADLINE, reset).await.is_err() {
                    drop(connection.detach());
                }
            });
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.release();
    }
}
