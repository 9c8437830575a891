//! The binlog reader. Every instance waits for the place, and one has it.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio::task::coop::{consume_budget, unconstrained};
use tokio::time::sleep;

use super::Change;
use super::dispatch::{self, Progress, Read};
use super::events::Decoder;
use super::progress::{REPORT_EVERY, Reporter};
use super::settle::Settler;
use super::source::{Position, Source, next_event, server_error};
use crate::store::sql::sql;
use crate::store::{Health, Stores, mysql};

const RETRY_AFTER: Duration = Duration::from_millis(300);
/// Transactions that may be read ahead of their invalidation.
const READ_AHEAD: usize = 256;
/// Under a flood of other tables' events, progress is passed on this often.
const PROGRESS_BYTES: u64 = 1 << 20;
/// After this much of other tables' events in one go, a reader that is up to date lets the next ones
/// pile up for a moment. Otherwise it would wake for each ledger commit, just when the ledger needs
/// the thread.
const FLOOD_BYTES: u64 = 8 << 10;
const FLOOD_PAUSE: Duration = Duration::from_millis(20);
/// The log is purged, or the position isn't one.
const CANNOT_RESUME: u16 = 1236;

/// At resuming from one position. Past them, what follows it is taken to be unreadable.
const TRIES: u32 = 3;

#[derive(Default)]
struct Tries {
    from: Option<Position>,
    count: u32,
}

impl Tries {
    fn allow(&mut self, from: &Position) -> bool {
        if self.from.replace(from.clone()).as_ref() != Some(from) {
            self.count = 0;
        }
        self.count += 1;
        self.count <= TRIES
    }
}

#[derive(Clone)]
pub struct Binlog {
    source: Source,
    stores: Stores,
    settler: Settler,
    pub health: Health,
}

impl Binlog {
    pub fn new(source: Source, stores: &Stores, settler: Settler) -> Self {
        Self { source, stores: stores.clone(), settler, health: Health::new("binlog") }
    }

    pub fn start_chores(&self) {
        self.stores.tasks.chore(self.clone().keep_following());
        let (catalog, health) = (self.settler.catalog.clone(), self.health.clone());
        self.stores.tasks.chore(async move {
            loop {
                sleep(REPORT_EVERY).await;
                let lag = catalog.binlog_lag();
                metrics::gauge!("stockade_binlog_lag_seconds").set(lag);
                health.report(
                    &catalog
                        .binlog_is_current()
                        .then_some(())
                        .ok_or("no instance is keeping up with it"),
                );
            }
        });
    }

    async fn keep_following(self) {
        let mut tries = Tries::default();
        loop {
            // An instance that can't reach Redis leaves the place to one that can.
            if self.stores.redis.health.is_up() {
                let Err(error) = self.follow(&mut tries).await;
                if server_error(&error) == Some(CANNOT_RESUME) {
                    tries.count = TRIES;
                }
                tracing::warn!(%error, "the binlog reader stopped");
                metrics::counter!("stockade_binlog_restarts_total").increment(1);
                metrics::gauge!("stockade_binlog_reader").set(0);
            }
            sleep(RETRY_AFTER).await;
            while !self.stores.mysql.health.is_up() {
                sleep(RETRY_AFTER).await;
            }
        }
    }

    async fn follow(&self, tries: &mut Tries) -> anyhow::Result<Infallible> {
        let mut control = self.source.control().await?;
        while !control.take_place(&self.source.database).await? {}
        metrics::gauge!("stockade_binlog_reader").set(1);

        let (server, end) = (control.server().await?, control.end().await?);
        let reporter = Reporter::new(&self.stores, &self.settler.catalog, server, end.clone());
        let saved = reporter.saved().await?.filter(|saved| *saved <= end && tries.allow(saved));
        let (sender, reads) = mpsc::channel(READ_AHEAD);
        let start = match saved {
            Some(saved) => saved,
            None => {
                tracing::info!("no binlog position to resume from; dropping the product cache");
                sender.try_send(Read {
                    change: Change::unknown_rows(),
                    end: end.clone(),
                    committed: None,
                })?;
                end
            }
        };
        sender.try_send(Read {
            change: Change::default(),
            end: start.clone(),
            committed: Some(start.clone()),
        })?;

        let progress = watch::Sender::new(Progress::default());
        tokio::select! {
            stopped = self.read(start, sender, &reporter) => stopped,
            stopped = dispatch::run(&self.settler, reads, &progress) => stopped,
            stopped = reporter.run(control, progress.subscribe()) => stopped,
        }
    }

    async fn read(
        &self,
        start: Position,
        reads: mpsc::Sender<Read>,
        reporter: &Reporter,
    ) -> anyhow::Result<Infallible> {
        let mut stream = self.source.stream(&start).await?;
        let mut decoder = Decoder::new(self.source.database.clone(), start);
        let (mut look_up_id, mut told) = (true, decoder.position.clone());
        let mut committed = None;
        let tell = async |change, end: &Position, committed| {
            reads.send(Read { change, end: end.clone(), committed }).await.map(|()| end.clone())
        };
        loop {
            if look_up_id {
                decoder.id_column = self.id_column().await?;
            }
            // The batches share this thread. Yielding here, and only here, isn't taken for a dry stream.
            consume_budget().await;
            // Progress through other tables' events is passed on only when the stream runs dry.
            let event = match unconstrained(next_event(&mut stream)).now_or_never() {
                Some(event) => event,
                None => {
                    let position = &decoder.position;
                    if told != *position && !decoder.has_unreported_changes() {
                        let flood = position.offset > told.offset + FLOOD_BYTES;
                        told = tell(Change::default(), position, committed.take()).await?;
                        if flood && !reporter.is_behind(position) {
                            sleep(FLOOD_PAUSE).await;
                        }
                    }
                    next_event(&mut stream).await
                }
            };
            let step = decoder.feed(&event?, |table| stream.get_tme(table));
            look_up_id = decoder.id_column.is_none() && step.change.everything;
            if step.committed {
                committed = Some(decoder.position.clone());
            }
            if !step.change.is_empty()
                || told.file != decoder.position.file
                || (step.committed && decoder.position.offset > told.offset + PROGRESS_BYTES)
            {
                told = tell(step.change, &decoder.position, committed.take()).await?;
            }
        }
    }

    async fn id_column(&self) -> Result<Option<usize>, mysql::Error> {
        // A statement's event comes before its effect shows. Opening the table waits for that.
        let mut session = self.stores.mysql.session();
        match session.run([sql!["SELECT 1 FROM products LIMIT 0"]]).await {
            Err(error) if error.cause() == mysql::Cause::Statement => return Ok(None),
            opened => opened?,
        };
        let [rows] = session
            .run([sql![
                "SELECT CAST(ordinal_position AS SIGNED) - 1 FROM information_schema.columns \
             WHERE table_schema = DATABASE() AND table_name = 'products' AND column_name = 'id'"
            ]])
            .await?;
        Ok(mysql::decode::<(i64,)>(&rows)?.pop().map(|(index,)| index as usize))
    }
}
