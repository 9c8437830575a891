//! What binlog events mean for `products`. No I/O.
//!
//! Whatever might have changed the table and can't be pinned on ids counts as changing all of it.

use anyhow::{Context, anyhow, bail, ensure};
use mysql_async::Value;
use mysql_async::binlog::EventType;
use mysql_async::binlog::events::{
    Event, EventData, QueryEvent, RotateEvent, RowsEventData, TableMapEvent,
};
use mysql_async::binlog::value::BinlogValue;

use super::source::Position;
use super::{Change, NAMED_PRODUCTS};
use crate::value::Id;

/// MariaDB's own events that change no row: annotations, checkpoints, GTIDs, encryption.
const MARIADB_NOTES: std::ops::RangeInclusive<u8> = 160..=164;
/// MariaDB's compressed rows, which the library can't open.
const MARIADB_COMPRESSED_ROWS: std::ops::RangeInclusive<u8> = 166..=171;

pub struct Decoder {
    database: String,
    /// Where `id` is among the table's columns. `None` after a statement, which may have moved it.
    pub id_column: Option<usize>,
    /// How far the log has been read.
    pub position: Position,
    /// What the open transaction has changed so far.
    open: Change,
    /// Whether the open transaction has been reported as changing everything.
    reported: bool,
    /// Inside a compressed transaction: where it ends. Its events carry no position.
    payload_end: Option<u64>,
    opened: bool,
}

/// What one event brought.
#[derive(Default)]
pub struct Step {
    pub change: Change,
    /// Whether the log can be resumed from just after it.
    pub committed: bool,
}

impl Decoder {
    pub fn new(database: String, position: Position) -> Self {
        Self {
            database,
            id_column: None,
            position,
            open: Change::default(),
            reported: false,
            payload_end: None,
            opened: false,
        }
    }

    pub fn has_unreported_changes(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn feed<'t>(
        &mut self,
        event: &Event,
        tables: impl Fn(u64) -> Option<&'t TableMapEvent<'static>>,
    ) -> Step {
        let mut step = Step::default();
        match self.read(event, tables) {
            Ok(committed) => step.committed = committed,
            Err(error) => {
                tracing::warn!(%error, file = self.position.file, offset = self.position.offset, "dropping the product cache");
                self.open.merge(&Change::unknown_rows());
            }
        }
        // The log holds only finished transactions, so there is no need to read a large one to its end.
        if step.committed || self.open.everything {
            step.change = std::mem::take(&mut self.open);
        }
        self.reported &= !step.committed;
        step
    }

    /// Says whether the event ends a transaction.
    fn read<'t>(
        &mut self,
        event: &Event,
        tables: impl Fn(u64) -> Option<&'t TableMapEvent<'static>>,
    ) -> anyhow::Result<bool> {
        use EventType::*;
        let header = event.header();
        let raw = header.event_type_raw();
        let is_ours = |table_id| {
            let table = tables(table_id).context("rows of an unknown table")?;
            let ours = table.table_name().eq_ignore_ascii_case("products")
                && table.database_name().eq_ignore_ascii_case(&self.database);
            anyhow::Ok(ours.then_some(table))
        };
        // The header has the low 32 bits, and one transaction can take a file past 4 GB.
        let end = self.position.offset
            + u64::from(header.log_pos().wrapping_sub(self.position.offset as u32));

        let kind = header.event_type();
        match kind {
            // The stream opens with a made-up one for where we asked to start. MariaDB's name is garbled.
            Ok(ROTATE_EVENT) if !std::mem::replace(&mut self.opened, true) => return Ok(false),
            Ok(ROTATE_EVENT) => {
                let rotate: RotateEvent = event.read_event()?;
                self.position = Position::new(rotate.name().into_owned(), rotate.position());
                return Ok(true);
            }
            Ok(HEARTBEAT_EVENT) => return Ok(false),
            Ok(TRANSACTION_PAYLOAD_EVENT) => {
                self.payload_end = Some(end);
                return Ok(false);
            }
            // The library skips a payload that it can't decompress, and says nothing.
            Ok(GTID_EVENT | ANONYMOUS_GTID_EVENT | GTID_TAGGED_LOG_EVENT)
                if self.payload_end.take().is_some() =>
            {
                bail!("a compressed transaction can't be read")
            }
            _ if header.log_pos() != 0 && self.payload_end.is_none() => self.position.offset = end,
            _ => {}
        }

        let committed = match kind {
            Ok(XID_EVENT | XA_PREPARE_LOG_EVENT) => true,
            Ok(QUERY_EVENT) => self.statement(&event.read_event()?)?,
            Ok(
                WRITE_ROWS_EVENT_V1
                | UPDATE_ROWS_EVENT_V1
                | DELETE_ROWS_EVENT_V1
                | WRITE_ROWS_EVENT
                | UPDATE_ROWS_EVENT
                | DELETE_ROWS_EVENT
                | PARTIAL_UPDATE_ROWS_EVENT,
            ) => {
                if let Some(table) = is_ours(table_id(event))?.filter(|_| !self.reported) {
                    let read = match event.read_data() {
                        Ok(Some(EventData::RowsEvent(rows))) => self.rows(&rows, table),
                        _ => Err(anyhow!("rows can't be read")),
                    };
                    read.inspect_err(|_| self.reported = true)?;
                }
                false
            }
            Ok(INCIDENT_EVENT | EXECUTE_LOAD_QUERY_EVENT) => {
                bail!("the log has a gap or a bulk load")
            }
            Ok(_) => false,
            Err(_) if MARIADB_NOTES.contains(&raw) => false,
            Err(_) if MARIADB_COMPRESSED_ROWS.contains(&raw) => {
                let ours = is_ours(table_id(event))?.is_some();
                ensure!(
                    !ours || std::mem::replace(&mut self.reported, true),
                    "compressed rows can't be read"
                );
                false
            }
            Err(_) => {
                self.id_column = None;
                bail!("an event of type {raw} can't be read")
            }
        };
        if committed && let Some(end) = self.payload_end.take() {
            self.position.offset = end;
        }
        Ok(committed)
    }

    fn rows(&mut self, rows: &RowsEventData, table: &TableMapEvent) -> anyhow::Result<()> {
        let column = self.id_column.context("products has no id column")?;
        // With MINIMAL images, a row holds only the columns that its bitmap names.
        let [before_index, after_index] = [rows.columns_before_image(), rows.columns_after_image()]
            .map(|present| {
                present
                    .filter(|present| present.get(column).is_some_and(|bit| *bit))
                    .map(|present| present[..column].count_ones())
            });
        for row in rows.rows(table) {
            let (before, after) = row?;
            let id =
                |row: &Option<mysql_async::binlog::row::BinlogRow>, index: Option<usize>| match row
                    .as_ref()?
                    .as_ref(index?)?
                {
                    BinlogValue::Value(Value::Bytes(id)) => {
                        Some(Id::trusted(&String::from_utf8_lossy(id)))
                    }
                    _ => None,
                };
            let (old, new) = (id(&before, before_index), id(&after, after_index));
            if old.is_none() && (before.is_some() || new.is_none()) {
                bail!("a changed row doesn't show its id");
            }
            self.open
                .ids
                .extend(old.clone().into_iter().chain(new.filter(|new| Some(new) != old.as_ref())));
        }
        if self.open.witnesses.is_empty() {
            self.open.witnesses.extend(self.open.ids.first().cloned());
        }
        if self.open.ids.len() > NAMED_PRODUCTS {
            self.reported = true;
            self.open.merge(&Change::everything());
        }
        Ok(())
    }

    fn statement(&mut self, event: &QueryEvent) -> anyhow::Result<bool> {
        let text = event.query().to_lowercase();
        let in_database = || {
            event.schema().eq_ignore_ascii_case(&self.database)
                || text.contains(&self.database.to_lowercase())
        };
        match first_word(&text) {
            "begin" | "savepoint" | "xa" | "release" | "grant" | "revoke" | "flush" | "analyze" => {
                Ok(false)
            }
            "commit" => Ok(true),
            "rollback" => Ok(text.trim() == "rollback"),
            "create" | "alter" | "drop" | "rename" | "truncate" | "optimize" | "repair" => {
                if in_database()
                    && (text.contains("products")
                        || text.contains("database")
                        || text.contains("schema"))
                {
                    self.id_column = None;
                    self.open.merge(&Change::everything());
                }
                Ok(false)
            }
            _ if event.schema() == "mysql" && !in_database() => Ok(false),
            // Through a view, a trigger or a function, it may reach the table without naming it.
            _ => {
                self.id_column = None;
                bail!("a statement was logged as text")
            }
        }
    }
}

/// Past any comments. One that MySQL executes counts as a word that we don't know.
fn first_word(statement: &str) -> &str {
    let mut text = statement;
    loop {
        text = text.trim_start();
        let comment_end = match text.as_bytes() {
            [b'-', b'-', ..] | [b'#', ..] => "\n",
            [b'/', b'*', next, ..] if !b"!m".contains(next) => "*/",
            _ => return text.split_whitespace().next().unwrap_or_default(),
        };
        text = text.split_once(comment_end).map_or("", |(_, rest)| rest);
    }
}

/// The first six bytes of every kind of rows event.
fn table_id(event: &Event) -> u64 {
    event.data().iter().take(6).rev().fold(0, |id, byte| id << 8 | u64::from(*byte))
}
