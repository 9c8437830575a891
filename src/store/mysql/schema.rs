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
    let applied = "SELECT checksum FROM _sqlx_migrations WHERE success ORDER BY version";
    let applied: Vec<Vec<u8>> =
        sqlx::query_scalar(applied).fetch_all(&mut *connection).await.unwrap_or_default();
    if migrator.iter().map(|m| &*m.checksum).eq(&applied) {
        return Ok(());
    }
    if old_schema == OldSchema::Refuse && (1..migrator.iter().count()).contains(&applied.len()) {
        bail!("the schema is older than this binary; `stockade migrate` upgrades it");
    }
    // Instances that start together take turns. MariaDB doesn't honour the wait that sqlx asks for.
    connection
        .execute("DO GET_LOCK(SHA2(CONCAT('stockade migrations ', DATABASE()), 256), 3600)")
        .await?;
    migrator.run(connection).await.map_err(|error| anyhow!("can't migrate the database: {error}"))
}
