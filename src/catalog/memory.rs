//! The in-process copy: bounded in bytes, and filled only under a ticket of its own.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::model::Document;
use crate::value::Id;

/// Past this many open tickets, all are made void. A load that changes nothing leaves its own open.
const OPEN_TICKETS: usize = 65_536;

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
    serial: u64,
}

#[derive(Default)]
struct Tickets {
    /// The serial that still holds for each product. Its loads share it.
    open: HashMap<Id, u64>,
    issued: u64,
}

pub struct Memory {
    entries: Cache<Id, Entry, ByBytes>,
    /// Entries of an earlier epoch don't count.
    epoch: AtomicU64,
    /// Held for each change to `entries`. Hits don't take it.
    tickets: Mutex<Tickets>,
}

impl Memory {
    pub fn new(bytes: u64) -> Self {
        Self {
            entries: Cache::with_weighter((bytes / 2048) as usize + 1, bytes, ByBytes),
            epoch: AtomicU64::new(0),
            tickets: Mutex::default(),
        }
    }

    /// `Some(None)` is a product that is known not to exist.
    pub fn get(&self, id: &Id, now: Instant) -> Option<Option<Document>> {
        let entry = self.entries.get(id)?;
        (now < entry.expires && entry.epoch == self.epoch.load(Ordering::Acquire))
            .then_some(entry.document)
    }

    pub fn ticket(&self, id: &Id) -> Ticket {
        let Tickets { open, issued } = &mut *self.tickets.lock();
        if open.len() >= OPEN_TICKETS {
            open.clear();
        }
        *issued += 1;
        let serial = *open.entry(id.clone()).or_insert(*issued);
        Ticket { epoch: self.epoch.load(Ordering::Acquire), serial }
    }

    /// Hears of a row that is about to be served, and copies it under a ticket that still holds.
    /// Either way a copy that differs goes, however late its invalidation is.
    pub fn offer(&self, id: &Id, document: &Option<Document>, copy: Option<(Ticket, Instant)>) {
        let mut tickets = self.tickets.lock();
        match copy {
            Some((Ticket { epoch, serial }, expires)) if tickets.open.get(id) == Some(&serial) => {
                self.entries
                    .insert(id.clone(), Entry { document: document.clone(), expires, epoch });
            }
            _ if self.entries.peek(id).is_some_and(|entry| entry.document == *document) => return,
            _ => drop(self.entries.remove(id)),
        }
        tickets.open.remove(id);
    }

    pub fn invalidate(&self, id: &Id) {
        let mut tickets = self.tickets.lock();
        tickets.open.remove(id);
        self.entries.remove(id);
    }

    pub fn clear(&self) {
        self.epoch.fetch_add(1, Ordering::AcqRel);
    }

    pub fn bytes(&self) -> u64 {
        self.entries.weight()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn ids(count: usize) -> Vec<Id> {
        (0..count).map(|n| Id::trusted(&n.to_string())).collect()
    }

    /// Whether a load of `json` under this ticket leaves it in memory.
    fn copies(memory: &Memory, id: &Id, ticket: Ticket, json: &str) -> bool {
        let (document, now) = (Some(Document::new(json.as_bytes())), Instant::now());
        memory.offer(id, &document, Some((ticket, now + Duration::from_secs(1))));
        memory.get(id, now) == Some(document)
    }

    #[test]
    fn loads_of_other_products_cost_no_copy() {
        let (memory, ids) = (Memory::new(100_000_000), ids(10_000));
        let tickets: Vec<_> = ids.iter().map(|id| memory.ticket(id)).collect();
        assert!(ids.iter().zip(tickets).all(|(id, ticket)| copies(&memory, id, ticket, "1")));
    }

    #[test]
    fn a_void_ticket_stays_void_when_another_is_taken() {
        let changes: [fn(&Memory, &Id); 4] = [
            Memory::invalidate,
            |memory, _| memory.clear(),
            |memory, id| memory.offer(id, &None, None),
            |memory, id| assert!(copies(memory, id, memory.ticket(id), "new")),
        ];
        for change in changes {
            let (memory, id) = (Memory::new(1_000_000), Id::trusted("a"));
            let early = memory.ticket(&id);
            change(&memory, &id);
            memory.ticket(&id);
            assert!(!copies(&memory, &id, early, "old"));
            assert!(copies(&memory, &id, memory.ticket(&id), "newer"));
        }
    }

    #[test]
    fn unused_tickets_are_made_void_at_their_bound() {
        let (memory, ids) = (Memory::new(1_000_000), ids(OPEN_TICKETS));
        let tickets: Vec<_> = ids.iter().map(|id| memory.ticket(id)).collect();
        memory.ticket(&ids[0]);
        assert_eq!(memory.tickets.lock().open.len(), 1);
        assert!(!copies(&memory, &ids[0], tickets[0], "old"));
    }
}
