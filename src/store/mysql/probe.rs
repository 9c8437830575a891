//! Whether the server behind the address is a primary that answers and keeps what it commits.

use std::time::Duration;

use sqlx::{AssertSqlSafe, FromRow, MySqlConnection};
use tokio::time::{sleep, timeout};

use super::pool::CONNECT_DEADLINE;
use super::{Error, MySql};
use crate::config::Durability;
use crate::store::tasks::Tasks;

const PROBE_EVERY: Duration = Duration::from_millis(250);
/// A server that takes longer over a probe, which needs no lock and no disk, is down.
const PROBE_DEADLINE: Duration = Duration::from_millis(1_500);

/// Asked outright, since a demoted primary answers reads as if nothing had happened, and lets a
/// privileged account write. The settings are numbers on some servers and words on others.
pub const IS_READ_ONLY: &str = "(CONCAT(@@read_only, @@innodb_read_only) NOT REGEXP '^(0|OFF)+$')";

pub struct Settings {
    flush_log: i64,
    /// `None` without a binlog.
    sync_binlog: Option<i64>,
}

impl Settings {
    /// Fails on a server that is read-only.
    pub async fn of_primary(connection: &mut MySqlConnection) -> sqlx::Result<Self> {
        let query = format!(
            "SELECT {IS_READ_ONLY}, CAST(@@innodb_flush_log_at_trx_commit AS SIGNED), \
             CAST(IF(@@log_bin, @@sync_binlog, NULL) AS SIGNED)"
        );
        let row = sqlx::raw_sql(AssertSqlSafe(query)).fetch_one(connection).await?;
        match FromRow::from_row(&row)? {
            (false, flush_log, sync_binlog) => Ok(Self { flush_log, sync_binlog }),
            (true, ..) => Err(sqlx::Error::Configuration("the server is read-only".into())),
        }
    }

    fn check(&self, allowed: &[Durability]) -> Result<(), String> {
        // MariaDB's 3 flushes more often than 1. With a binlog, InnoDB flushes only the prepare, and
        // recovery undoes a transaction that the binlog doesn't have.
        let unsafe_values = [
            (
                Durability::InnodbFlushLogAtTrxCommit,
                Some(self.flush_log).filter(|value| !matches!(value, 1 | 3)),
            ),
            (Durability::SyncBinlog, self.sync_binlog.filter(|&value| value != 1)),
        ];
        let mut refused = unsafe_values.into_iter().filter(|(name, _)| !allowed.contains(name));
        refused.find_map(|(name, value)| Some((name, value?))).map_or(Ok(()), |(name, value)| {
            Err(format!(
                "{name} is {value}, so a crash of MySQL's machine can lose acknowledged writes: \
                 set it to 1, or accept that with STOCKADE_ALLOW_UNSAFE={name}"
            ))
        })
    }
}

impl MySql {
    /// Fails on an unsafe setting that isn't `allowed`. Then keeps `health` current, so that
    /// requests fail at once while MySQL is down.
    pub async fn watch(&self, allowed: &[Durability], tasks: &Tasks) -> anyhow::Result<()> {
        let (connection, settings) = self.first_contact().await?;
        settings.check(allowed).map_err(anyhow::Error::msg)?;
        let (mysql, allowed, mut kept) = (self.clone(), allowed.to_vec(), Some(connection));
        tasks.chore(async move {
            loop {
                sleep(PROBE_EVERY).await;
                let settings = mysql.probe(&mut kept).await;
                mysql.health.report(&settings);
                if let Ok(settings) = settings {
                    mysql.durability.report(&settings.check(&allowed));
                }
            }
        });
        Ok(())
    }

    /// The kept connection is at least as old as the pool's, so it shares their fate.
    async fn probe(&self, kept: &mut Option<MySqlConnection>) -> Result<Settings, Error> {
        if let Some(connection) = kept {
            let answer = timeout(PROBE_DEADLINE, Settings::of_primary(connection)).await;
            if let Ok(Ok(settings)) = answer {
                return Ok(settings);
            }
            *kept = None;
            self.retire_pool();
            // Otherwise the address may lead to a working server already, and nobody need know.
            let _ = answer.map_err(|_| Error::Timeout)?;
        }
        let connected = timeout(CONNECT_DEADLINE, self.connect()).await;
        let (connection, settings) = connected.map_err(|_| Error::Timeout)??;
        *kept = Some(connection);
        Ok(settings)
    }
}
