//! The in-process copy: bounded in bytes, and filled only under a ticket of its own.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::model::Document;
use crate::value::Id;

const STRIPES: usize = 4096;

#[derive(Clone)]
struct Entry {
    document: Option<Document>,
    expires: Instant,
    epoch: u64,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Id, Entry> for ByBytes {
    fn weight(&self, id: &Id, entry: &Entry) -> u64 {
        // With the allocator's rounding and the cache's own records, so the bound is of real memory.
        let json = entry.document.as_ref().map_or(0, |document| document.json.len());
        (json + json / 2 + id.as_str().len() + 768) as u64
    }
}

/// Taken before a load. Any invalidation or other copy of the product from then on makes it void.
#[derive(Clone, Copy)]
pub struct Ticket {
    epoch: u64,
    changes: u64,
}

pub struct Memory {
    entries: Cache<Id, Entry, ByBytes>,
    /// Entries of an earlier epoch don't count.
    epoch: AtomicU64,
    /// Counts of changes. Products that share a stripe only cost each other a fill.
    stripes: Box<[Mutex<u64>]>,
    hasher: foldhash::fast::RandomState,
}

impl Memory {
    pub fn new(bytes: u64) -> Self {
        Self {
            entries: Cache::with_weighter((bytes / 2048) as usize + 1, bytes, ByBytes),
            epoch: AtomicU64::new(0),
            stripes: (0..STRIPES).map(|_| Mutex::new(0)).collect(),
            hasher: Default::default(),
        }
    }

    /// `Some(None)` is a product that is known not to exist.
    pub fn get(&self, id: &Id, now: Instant) -> Option<Option<Document>> {
        let entry = self.entries.get(id)?;
        (now < entry.expires && entry.epoch == self.epoch.load(Ordering::Acquire))
            .then_some(entry.document)
    }

    pub fn ticket(&self, id: &Id) -> Ticket {
        Ticket { epoch: self.epoch.load(Ordering::Acquire), changes: *self.stripe(id).lock() }
    }

    /// Hears of a row that is about to be served, and copies it under a ticket that still holds.
    /// Either way no other copy outlasts it, however late that one's invalidation is.
    pub fn offer(&self, id: &Id, document: &Option<Document>, copy: Option<(Ticket, Instant)>) {
        let mut changes = self.stripe(id).lock();
        match copy {
            Some((Ticket { epoch, changes: seen }, expires)) if seen == *changes => {
                self.entries
                    .insert(id.clone(), Entry { document: document.clone(), expires, epoch });
            }
            _ if self.entries.peek(id).is_some_and(|entry| entry.document == *document) => return,
            _ => drop(self.entries.remove(id)),
        }
        *changes += 1;
    }

    pub fn invalidate(&self, id: &Id) {
        let mut changes = self.stripe(id).lock();
        *changes += 1;
        self.entries.remove(id);
    }

    pub fn clear(&self) {
        self.epoch.fetch_add(1, Ordering::AcqRel);
    }

    pub fn bytes(&self) -> u64 {
        self.entries.weight()
    }

    fn stripe(&self, id: &Id) -> &Mutex<u64> {
        &self.stripes[self.hasher.hash_one(id) as usize % STRIPES]
    }
}
