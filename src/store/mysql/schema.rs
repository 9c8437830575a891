//! Creating and upgrading the schema.

use anyhow::{anyhow, bail};
use sqlx::{Executor, MySqlConnection};

/// What to do about an earlier release's schema, on which that release can't start once it is
/// upgraded. An empty database is always set up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OldSchema {
    Upgrade,
    Refuse,
}

pub async fn migrate(
    connection: &mut MySqlConnection,
    old_schema: OldSchema,
) -> anyhow::Result<()> {
    let migrator = sqlx::migrate!();
    // Asked first, so that an account that may not change the schema can start on a current one.
    if migrator.iter().map(|m| &*m.checksum).eq(&applied(connection).await) {
        return Ok(());
    }
    // Instances that start together take turns. MariaDB doesn't honour the wait that sqlx asks for.
    connection
        .execute("DO GET_LOCK(SHA2(CONCAT('stockade migrations ', DATABASE()), 256), 3600)")
        .await?;
    // Under the lock, or a schema that someone is still creating would look like an old one.
    let is_old = (1..migrator.iter().count()).contains(&applied(connection).await.len());
    if is_old && old_schema == OldSchema::Refuse {
        bail!("the schema is older than this binary; `stockade migrate` upgrades it");
    }
    migrator.run(connection).await.map_err(|error| anyhow!("can't migrate the database: {error}"))
}

/// The checksums of the migrations that have run. An empty database has no table of them.
async fn applied(connection: &mut MySqlConnection) -> Vec<Vec<u8>> {
    let query = "SELECT checksum FROM _sqlx_migrations WHERE success ORDER BY version";
    sqlx::query_scalar(query).fetch_all(connection).await.unwrap_or_default()
}
