//! How a call to MySQL can fail, and what that says about trying again.

use sqlx::mysql::MySqlDatabaseError;

use crate::store::Unavailable;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sql(#[from] sqlx::Error),
    #[error("MySQL did not answer in time")]
    Timeout,
    #[error("MySQL is down")]
    Down,
    #[error("every connection to MySQL is in use")]
    Busy,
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
        match (error.cause(), error) {
            (Cause::Locked, _) => Self::Locked,
            (_, Error::Busy) => Self::Overloaded,
            _ => Self::Database,
        }
    }
}
