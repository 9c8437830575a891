//! What Canal or Debezium and a consumer do together: delete the entry of each row that changes.

use anyhow::{Context, bail};
use futures_util::TryStreamExt;
use mysql_async::binlog::events::EventData;
use mysql_async::binlog::value::BinlogValue;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn, Opts, OptsBuilder, Row, Value};

use super::{Stores, note, products, queue};

pub struct Binlog {
    stream: BinlogStream,
    database: String,
}

/// Opens the log at its end.
pub async fn open(url: &str) -> anyhow::Result<Binlog> {
    // The parameters are sqlx's.
    let options = Opts::from_url(url.split_once('?').map_or(url, |(address, _)| address))?;
    let database = options.db_name().context("no database")?.to_owned();
    let mut connection = Conn::new(OptsBuilder::from_opts(options).prefer_socket(false)).await?;
    let end: Option<Row> = match connection.query_first("SHOW BINARY LOG STATUS").await {
        Ok(end) => end,
        Err(_) => connection.query_first("SHOW MASTER STATUS").await?,
    };
    let end = end.and_then(|end| end.get::<Vec<u8>, _>(0).zip(end.get(1)));
    let (file, offset) = end.context("the binlog is off")?;
    connection.query_drop("SET @mariadb_slave_capability = 4").await?;
    let request = BinlogStreamRequest::new(rand::random()).with_filename(&file).with_pos(offset);
    Ok(Binlog { stream: connection.get_binlog_stream(request).await?, database })
}

impl Binlog {
    pub async fn follow(mut self, stores: &Stores) -> anyhow::Result<()> {
        while let Some(event) = self.stream.try_next().await? {
            let Ok(Some(EventData::RowsEvent(rows))) = event.read_data() else { continue };
            let table = self.stream.get_tme(rows.table_id()).context("an unknown table")?;
            if table.database_name() != self.database || table.table_name() != "products" {
                continue;
            }
            for row in rows.rows(table) {
                let (before, after) = row?;
                let row = before.or(after).context("an empty row")?;
                let Some(BinlogValue::Value(Value::Bytes(id))) = row.as_ref(0) else {
                    bail!("a row without its id");
                };
                while products::delete(stores, str::from_utf8(id)?).await.is_err() {
                    note("Can't reach Redis; will try again");
                    tokio::time::sleep(queue::RETRY_AFTER).await;
                }
            }
        }
        bail!("the binlog ended")
    }
}
