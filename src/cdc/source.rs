//! The MySQL server as a source of binlog events: connecting, checking its settings, and taking
//! the one reader's place.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn, Opts, OptsBuilder, Row, SslOpts};
use serde::{Deserialize, Serialize};
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use tokio::time::timeout;

use crate::store::mysql::IS_READ_ONLY;

/// Of any call, and of silence on the stream, where a heartbeat is due every half second.
pub const DEADLINE: Duration = Duration::from_millis(2_500);
const WITHOUT: &str = "or set STOCKADE_BINLOG=off, and changes made in SQL show only after the TTL";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// The file's number, which orders it.
    number: u64,
    pub offset: u64,
    pub file: String,
}

impl Position {
    pub fn new(file: String, offset: u64) -> Self {
        let number = file.rsplit('.').next().and_then(|digits| digits.parse().ok()).unwrap_or(0);
        Self { number, offset, file }
    }
}

#[derive(Clone)]
pub struct Source {
    options: Opts,
    tls_is_optional: bool,
    /// The database whose `products` we follow.
    pub database: String,
}

/// A connection for asking where the log ends. The reader's also holds its lock.
pub struct Control {
    connection: Conn,
    is_mariadb: bool,
}

impl Source {
    /// `url` is the replication account's, which may be the service's own.
    pub fn new(url: &str, database: String) -> anyhow::Result<Self> {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let expected = || anyhow!("expected on, off, or mysql://user:password@host:port");
        let mode = url.parse::<MySqlConnectOptions>().map_err(|_| expected())?.get_ssl_mode();
        let parameter = |names: &[&str]| {
            let found = form_urlencoded::parse(query.as_bytes())
                .find(|(name, _)| names.contains(&name.as_ref()));
            found.map(|(_, value)| value.into_owned())
        };
        let path = |names| parameter(names).map(|path| std::path::PathBuf::from(path).into());
        let identity = path(&["ssl-cert", "sslcert"]).zip(path(&["ssl-key", "sslkey"]));
        let tls = SslOpts::default()
            .with_root_certs(Vec::from_iter(path(&["ssl-ca", "sslca"])))
            .with_client_identity(
                identity.map(|(chain, key)| mysql_async::ClientIdentity::new(chain, key)),
            )
            .with_danger_accept_invalid_certs(matches!(
                mode,
                MySqlSslMode::Preferred | MySqlSslMode::Required
            ))
            .with_danger_skip_domain_validation(!matches!(mode, MySqlSslMode::VerifyIdentity));
        let options = OptsBuilder::from_opts(Opts::from_url(address).map_err(|_| expected())?)
            .db_name(None::<String>)
            .socket(parameter(&["socket"]))
            .prefer_socket(false)
            .max_allowed_packet(Some(1 << 30))
            .ssl_opts((!matches!(mode, MySqlSslMode::Disabled)).then_some(tls));
        Ok(Self {
            options: options.into(),
            tls_is_optional: matches!(mode, MySqlSslMode::Preferred),
            database,
        })
    }

    async fn connect(&self) -> anyhow::Result<Conn> {
        use mysql_async::{DriverError::NoClientSslFlagFromServer, Error::Driver};
        Ok(match timeout(DEADLINE, Conn::new(self.options.clone())).await? {
            Err(Driver(NoClientSslFlagFromServer)) if self.tls_is_optional => {
                timeout(
                    DEADLINE,
                    Conn::new(OptsBuilder::from_opts(self.options.clone()).ssl_opts(None)),
                )
                .await??
            }
            connection => connection?,
        })
    }

    pub async fn control(&self) -> anyhow::Result<Control> {
        let mut control = Control { connection: self.connect().await?, is_mariadb: false };
        control.is_mariadb = control.value("SELECT VERSION()").await?.contains("MariaDB");
        // So that a reader that freezes loses its place.
        control.row("SET wait_timeout = 3").await?;
        Ok(control)
    }

    /// Fails with the setting or the grant that is missing.
    pub async fn check(&self) -> anyhow::Result<()> {
        let mut control =
            self.control().await.map_err(|error| anyhow!("can't connect: {error}"))?;
        let settings =
            control.row("SELECT @@log_bin, @@global.binlog_format, CURRENT_USER()").await?;
        let (on, format, account): (bool, String, String) =
            mysql_async::from_row_opt(settings.context("no settings")?)?;
        ensure!(on, "the binlog is off: start MySQL with --log-bin --binlog-format=ROW, {WITHOUT}");
        ensure!(
            format == "ROW",
            "binlog_format is {format}: start MySQL with --binlog-format=ROW, {WITHOUT}"
        );

        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        let explain = |error: anyhow::Error| match server_error(&error) {
            Some(1045 | 1227) => anyhow!(
                "run GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '{user}'@'{host}', {WITHOUT}"
            ),
            _ => anyhow!("{error}"),
        };
        let status = control.status().await.map_err(explain)?;
        let listed = |column: usize| {
            status
                .get::<String, _>(column)
                .filter(|list| !list.is_empty())
                .map(|list| list.split(',').any(|name| name == self.database))
        };
        ensure!(
            listed(2).unwrap_or_else(|| listed(3) != Some(true)),
            "binlog-do-db or binlog-ignore-db leaves out `{}`: change that, {WITHOUT}",
            self.database
        );
        let mut stream = self.stream(&control.end().await?).await.map_err(explain)?;
        next_event(&mut stream).await.map(drop).map_err(explain)
    }

    pub async fn stream(&self, from: &Position) -> anyhow::Result<BinlogStream> {
        let mut connection = self.connect().await?;
        let settings = "SET @master_heartbeat_period = 500000000, @source_heartbeat_period = 500000000, @mariadb_slave_capability = 4";
        timeout(DEADLINE, connection.query_drop(settings)).await??;
        // A new id each time, from the half that people don't choose, so none clashes with a replica's.
        let request = BinlogStreamRequest::new(rand::random_range(1 << 31..u32::MAX));
        let request = request.with_filename(from.file.as_bytes()).with_pos(from.offset);
        Ok(timeout(DEADLINE, connection.get_binlog_stream(request)).await??)
    }
}

pub async fn next_event(
    stream: &mut BinlogStream,
) -> anyhow::Result<mysql_async::binlog::events::Event> {
    let next = timeout(DEADLINE, futures_util::StreamExt::next(stream))
        .await
        .context("the binlog went silent")?;
    Ok(next.context("the binlog stream ended")??)
}

pub fn server_error(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref()? {
        mysql_async::Error::Server(error) => Some(error.code),
        _ => None,
    }
}

impl Control {
    async fn row(&mut self, query: &str) -> anyhow::Result<Option<Row>> {
        Ok(timeout(DEADLINE, self.connection.query_first(query)).await??)
    }

    async fn value(&mut self, query: &str) -> anyhow::Result<String> {
        self.row(query)
            .await?
            .and_then(|row| row.get_opt(0)?.ok())
            .with_context(|| format!("no answer to {query}"))
    }

    /// Waits a second for the reader's place, which is then held until this is dropped.
    pub async fn take_place(&mut self, database: &str) -> anyhow::Result<bool> {
        let name = xxhash_rust::xxh3::xxh3_64(database.as_bytes());
        Ok(self.value(&format!("SELECT GET_LOCK('stockade binlog {name:x}', 1)")).await? == "1")
    }

    /// A position means nothing on another server.
    pub async fn server(&mut self) -> anyhow::Result<String> {
        let unique =
            if self.is_mariadb { "@@hostname, @@port, @@datadir" } else { "@@server_uuid" };
        self.value(&format!("SELECT CONCAT_WS(' ', @@server_id, {unique})")).await
    }

    async fn status(&mut self) -> anyhow::Result<Row> {
        // A demoted primary's log has simply gone quiet, which would pass for being up to date.
        let read_only = self.value(&format!("SELECT {IS_READ_ONLY}")).await?;
        ensure!(read_only == "0", "the server is read-only, and only the primary's binlog will do");
        let renamed = !self.is_mariadb && self.connection.server_version() >= (8, 2, 0);
        match self
            .row(if renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" })
            .await?
        {
            Some(status) => Ok(status),
            None => bail!("the binlog is off"),
        }
    }

    pub async fn end(&mut self) -> anyhow::Result<Position> {
        let status = self.status().await?;
        Ok(Position::new(status.get(0).context("no file")?, status.get(1).context("no position")?))
    }
}
