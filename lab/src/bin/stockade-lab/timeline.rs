//! What happened in one race, recorded as it happens.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Lane {
    #[strum(to_string = "Instance A")]
    A,
    #[strum(to_string = "Instance B")]
    B,
    Consumer,
    Redis,
    #[strum(to_string = "MySQL")]
    MySql,
    /// What the lab does to force the race.
    Lab,
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Tone {
    Plain,
    Good,
    Bad,
    /// From a recipe's log.
    Note,
    /// From Redis's monitor.
    Command,
}

pub struct Event {
    /// Since the race began.
    pub at: Duration,
    pub lane: Lane,
    pub tone: Tone,
    pub text: String,
    pub times: usize,
}

/// On the wall clock, since that is what Redis stamps its commands with.
#[derive(Clone)]
pub struct Timeline(Arc<Mutex<(SystemTime, Vec<Event>)>>);

impl Timeline {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new((SystemTime::now(), Vec::new()))))
    }

    /// Forgets the setting up.
    pub fn begin(&self) {
        *self.0.lock() = (SystemTime::now(), Vec::new());
    }

    pub fn record(&self, lane: Lane, tone: Tone, text: impl Into<String>) {
        self.record_at(SystemTime::now(), lane, tone, text.into());
    }

    pub fn record_at(&self, time: SystemTime, lane: Lane, tone: Tone, text: String) {
        let (began, events) = &mut *self.0.lock();
        if let Ok(at) = time.duration_since(*began) {
            events.push(Event { at, lane, tone, text, times: 1 });
        }
    }

    pub fn count(&self, matches: impl Fn(&Event) -> bool) -> usize {
        self.0.lock().1.iter().filter(|event| matches(event)).count()
    }

    /// In order. A run of commands or notes shows each only once, with its count.
    pub fn finish(&self) -> Vec<Event> {
        let mut events = std::mem::take(&mut self.0.lock().1);
        events.sort_by_key(|event| event.at);
        let mut folded = Vec::<Event>::new();
        for event in events {
            // Each delete matters, so it ends a run.
            let mut run = folded.iter_mut().rev().take_while(|earlier| {
                matches!(earlier.tone, Tone::Command | Tone::Note)
                    && !earlier.text.starts_with("DEL ")
            });
            match run.find(|earlier| (earlier.lane, &earlier.text) == (event.lane, &event.text)) {
                Some(earlier) => earlier.times += 1,
                None => folded.push(event),
            }
        }
        folded
    }
}
