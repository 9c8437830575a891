//! Invalidates what the binlog reader has read, at once, and has it settled on the side.

use std::collections::BTreeMap;
use std::convert::Infallible;

use anyhow::Context;
use futures_util::future::try_join_all;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::Change;
use super::settle::Settler;
use super::source::Position;

/// Batches that may wait for a lock. At the bound the reader stops reading, and its lag shows.
const WAITING: usize = 64;

/// A stretch of the log that has been read.
pub struct Read {
    pub change: Change,
    pub end: Position,
    /// The end of the last commit in it.
    pub committed: Option<Position>,
}

#[derive(Clone, Default)]
pub struct Progress {
    /// Everything before this has been invalidated once.
    invalidated: Option<Position>,
    /// A commit. Everything before it has been invalidated again after it could be seen.
    pub settled: Option<Position>,
}

impl Progress {
    pub fn has_passed(&self, position: &Position) -> bool {
        self.invalidated.as_ref() >= Some(position)
    }
}

pub async fn run(
    settler: &Settler,
    mut reads: mpsc::Receiver<Read>,
    progress: &watch::Sender<Progress>,
) -> anyhow::Result<Infallible> {
    // For each batch that isn't settled, by number: the last commit before it.
    let mut unsettled = BTreeMap::<u64, Option<Position>>::new();
    let mut settling = JoinSet::<anyhow::Result<u64>>::new();
    let (mut batch, mut number) = (Vec::new(), 0);
    let (mut invalidated, mut committed) = (None, None);
    loop {
        let most = reads.max_capacity();
        tokio::select! {
            Some(done) = settling.join_next() => drop(unsettled.remove(&done??)),
            _ = reads.recv_many(&mut batch, most), if settling.len() < WAITING => {
                let end = batch.last().context("the reader has stopped")?.end.clone();
                let last_commit = batch.iter().rev().find_map(|read| read.committed.clone());
                let changes = batch.drain(..).map(|read| read.change);
                let changes: Vec<_> = changes.filter(|change| !change.is_empty()).collect();
                if !changes.is_empty() {
                    let all = Change::merged(&changes);
                    settler.catalog.invalidate(all.products()).await?;
                    number += 1;
                    unsettled.insert(number, committed.clone());
                    settling.spawn(settle(settler.clone(), all, changes, number));
                }
                (invalidated, committed) = (Some(end), last_commit.or(committed));
            }
        }
        let settled = unsettled.values().next().unwrap_or(&committed).clone();
        progress.send_replace(Progress { invalidated: invalidated.clone(), settled });
    }
}

/// All together if that works. If not, each waits alone, and only its own products stay uncached.
async fn settle(
    settler: Settler,
    all: Change,
    each: Vec<Change>,
    number: u64,
) -> anyhow::Result<u64> {
    if !settler.attempt(&all).await? {
        try_join_all(each.iter().map(|change| settler.wait(change))).await?;
    }
    Ok(number)
}
