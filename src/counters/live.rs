//! The live counts and the journal in Redis, through the scripts in `lua/counters`.

use foldhash::HashMap;
use indexmap::IndexSet;
use redis::{FromRedisValue, RedisResult, ScriptInvocation, Value};
use serde::Serialize;
use uuid::Uuid;

use super::model::{Action, Change, CountKey, Counted, Entry, Outcome, Refusal, Request, Vote};
use super::tally::Tally;
use crate::store::Stores;
use crate::store::keys::Shard;
use crate::store::redis::{Script, json, script};
use crate::value::Id;

static APPLY: Script = script!("counters/apply.lua");
static VERIFY: Script = script!("counters/verify.lua");
static ABANDONED: Script = script!("counters/abandoned.lua");
static PRECEDING: Script = script!("counters/preceding.lua");

/// How long after its last change or load a count is used without asking MySQL. This bounds the
/// life of a wrong count that a fault left behind.
const FRESH_MS: u32 = 2_500;
/// How long idle counts and idempotency keys stay in Redis, to answer if MySQL goes down.
const IDLE_MS: u32 = 600_000;
/// How long Redis keeps a vote, which only has to outlast its flush.
const VOTE_MS: u32 = 30_000;
/// When another instance takes over an entry. Its writer flushes it five times sooner.
const ABANDONED_MS: u32 = 1_000;
const CLAIM_ENTRIES: u32 = 50;
/// Bounds on one look at what is ahead of an entry: the entries read, and the changes returned.
const PRECEDING_ENTRIES: u32 = 2_000;
const PRECEDING_BYTES: u32 = 64 << 10;

type Set<T> = IndexSet<T, foldhash::fast::RandomState>;

#[derive(Clone)]
pub struct Live(pub Stores);

pub struct Applied {
    /// `None` for a request that needs something from MySQL first.
    pub outcomes: Vec<Option<Outcome>>,
    pub entry: Option<Entry>,
}

pub struct WrongCount {
    pub count: CountKey,
    pub found: String,
    pub expected: String,
}

/// A request as `apply.lua` takes it. Numbers that follow the name are positions in `KEYS`.
#[derive(Serialize)]
#[serde(untagged)]
enum Call<'r> {
    Read(&'static str, usize),
    ReadVote(&'static str, usize, usize, Option<i64>),
    Like(&'static str, usize, usize, Option<i64>, &'r Id, bool),
    Add(&'static str, usize, i64),
    AddOnce(&'static str, usize, i64, usize, Uuid),
}

impl Live {
    /// Runs requests of one shard. `stored` is what was just read from MySQL for them, or `None`
    /// if MySQL can't be asked. After an error, the entry may or may not be in the journal.
    pub async fn apply(
        &self,
        (writer, shard, seq): (&Id, Shard, u64),
        requests: &[&Request],
        stored: Option<&Tally>,
    ) -> RedisResult<Applied> {
        let keys = &self.0.keys;
        let counts: Set<&CountKey> = requests.iter().map(|request| &request.count).collect();
        let mut others = Set::<String>::default();
        let mut position = |key| 3 + counts.len() + others.insert_full(key).0;
        let calls = requests.iter().map(|request| {
            let c = 1 + counts.get_index_of(&request.count).unwrap_or_default();
            let vote_key =
                |user: &Id| keys.key(shard, "vote", &[request.count.name.as_str(), user.as_str()]);
            let vote = || stored?.votes.get(&request.pair()?).map(signed);
            match &request.action {
                Action::Read { user: None } => Call::Read("read", c),
                Action::Read { user: Some(user) } => {
                    Call::ReadVote("read", c, position(vote_key(user)), vote())
                }
                Action::Like { user, liked } => {
                    Call::Like("like", c, position(vote_key(user)), vote(), user, *liked)
                }
                &Action::Add { delta, receipt: None } => Call::Add("add", c, delta),
                &Action::Add { delta, receipt: Some(receipt) } => {
                    let key = keys.key(shard, "receipt", &[&receipt.simple().to_string()]);
                    Call::AddOnce("add", c, delta, position(key), receipt)
                }
            }
        });
        let calls = json(&calls.collect::<Vec<_>>());
        let total = |count| stored?.totals.get(count);
        let totals: Vec<_> =
            counts.iter().map(|&count| (id(count), &count.name, total(count))).collect();

        let mut call = APPLY.key(self.journal(shard));
        call.key(keys.key(shard, "writer", &[writer.as_str()]));
        for key in counts.iter().map(|count| self.count(count)).chain(others) {
            call.key(key);
        }
        call.arg((writer.as_str(), seq, if stored.is_some() { "check" } else { "trust" }));
        call.arg((
            FRESH_MS,
            IDLE_MS,
            VOTE_MS,
            self.0.redis.link_age().as_millis(),
            json(&totals),
            calls,
        ));

        let mut reply = self.0.redis.run::<Vec<Value>>(&call).await?.into_iter();
        let results = Vec::<Value>::from_redis_value(reply.next().unwrap_or_default())?;
        let outcomes =
            requests.iter().zip(results).map(|(request, result)| outcome(request, result));
        let entry = match (reply.next(), reply.next()) {
            (Some(id), Some(changes)) => {
                let (id, changes) =
                    (String::from_redis_value(id)?, Vec::from_redis_value(changes)?);
                let entry = entry(shard, (id, writer.to_string(), seq, changes))?;
                Some(Entry { follows_unflushed: reply.next().is_some(), ..entry })
            }
            _ => None,
        };
        Ok(Applied { outcomes: outcomes.collect::<RedisResult<_>>()?, entry })
    }

    /// Drops `flushed` entries from a shard's journal, and returns those of `counts` that differ
    /// from the tally plus what is still journalled. `None` if a later flush makes that unknowable.
    pub async fn verify(
        &self,
        shard: Shard,
        counts: &[&CountKey],
        tally: &Tally,
        flushed: &[&str],
        repair: bool,
    ) -> RedisResult<Option<Vec<WrongCount>>> {
        let marks = tally
            .writers
            .iter()
            .filter_map(|(writer, applied)| Some((writer, applied[shard.0].last()?.end)));
        let totals: Vec<_> = counts.iter().map(|&count| (id(count), tally.totals[count])).collect();
        let mut call = VERIFY.key(self.journal(shard));
        call.key(self.0.keys.key(shard, "flushed", &[])).key(self.0.keys.key(
            shard,
            "scanned",
            &[],
        ));
        for count in counts {
            call.key(self.count(count));
        }
        call.arg((tally.version, if repair { "repair" } else { "report" }));
        call.arg((
            json(&flushed),
            json(&HashMap::from_iter(marks)),
            json(&totals),
            IDLE_MS - FRESH_MS,
        ));

        let wrong: Option<Vec<(usize, Vec<u8>, String)>> = self.0.redis.run(&call).await?;
        let describe = |(c, found, expected): (usize, Vec<u8>, String)| WrongCount {
            count: counts[c - 1].clone(),
            found: String::from_utf8_lossy(&found).chars().take(40).collect(),
            expected,
        };
        Ok(wrong.map(|wrong| wrong.into_iter().map(describe).collect()))
    }

    /// The oldest entries of a shard, if their writer should have flushed them by now.
    pub async fn abandoned(&self, shard: Shard) -> RedisResult<Vec<Entry>> {
        let mut call = ABANDONED.key(self.journal(shard));
        self.entries(shard, call.arg((ABANDONED_MS, CLAIM_ENTRIES))).await
    }

    /// The oldest entries of its shard, if other writers have any ahead of `entry`.
    pub async fn preceding(&self, entry: &Entry) -> RedisResult<Vec<Entry>> {
        let mut call = PRECEDING.key(self.journal(entry.shard));
        call.arg((&entry.journal_id, entry.writer.as_str(), PRECEDING_ENTRIES, PRECEDING_BYTES));
        self.entries(entry.shard, &call).await
    }

    async fn entries(&self, shard: Shard, call: &ScriptInvocation<'_>) -> RedisResult<Vec<Entry>> {
        let entries: Vec<_> = self.0.redis.run(call).await?;
        entries.into_iter().map(|fields| entry(shard, fields)).collect()
    }

    fn journal(&self, shard: Shard) -> String {
        self.0.keys.key(shard, "journal", &[])
    }

    fn count(&self, count: &CountKey) -> String {
        self.0.keys.key(count.shard(), count.kind.into(), &[count.name.as_str()])
    }
}

/// A count's name among an entry's effects.
fn id(count: &CountKey) -> String {
    [count.kind.into(), ":", count.name.as_str()].concat()
}

fn signed(vote: &Vote) -> i64 {
    if vote.liked { vote.stamp_us } else { -vote.stamp_us }
}

fn entry(
    shard: Shard,
    (id, writer, seq, changes): (String, String, u64, Vec<u8>),
) -> RedisResult<Entry> {
    let changes: Vec<Change> = serde_json::from_slice(&changes).map_err(std::io::Error::from)?;
    let (writer, journal_id) = (Id::trusted(&writer), Some(id));
    Ok(Entry { writer, shard, seq, journal_id, changes, follows_unflushed: false })
}

fn outcome(request: &Request, result: Value) -> RedisResult<Option<Outcome>> {
    let (name, count) = match result {
        Value::Int(count) => (String::new(), count),
        named => FromRedisValue::from_redis_value(named)?,
    };
    let liked = name == "liked" || matches!(request.action, Action::Like { liked: true, .. });
    Ok(match name.as_str() {
        "unknown" => None,
        "reused" => Some(Err(Refusal::KeyReused)),
        "too_large" => Some(Err(Refusal::TooLarge)),
        name => Some(Ok(Counted { count, liked, replayed: name == "replayed" })),
    })
}
