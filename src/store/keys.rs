//! The one place where Redis keys are made: `stockade:1:{<deployment>.<shard>}:<kind>:<parts>`.
//!
//! `1` is the format's version. The hash tag in braces puts a shard's keys in one Redis Cluster
//! slot. It comes first and is made of hashes, so braces in an identifier can't move a key.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::value::Id;

pub const SHARDS: usize = 16;

/// A group of keys that one script may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Shard(pub usize);

impl Shard {
    pub fn of(id: &Id) -> Self {
        Self((xxh3_64(id.as_str().as_bytes()) % SHARDS as u64) as usize)
    }

    /// The shard that a key was made for.
    pub fn in_key(key: &[u8]) -> Option<Self> {
        let number = key.split(|byte| matches!(byte, b'.' | b'}')).nth(1)?;
        str::from_utf8(number).ok()?.parse().ok().filter(|&shard| shard < SHARDS).map(Self)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..SHARDS).map(Self)
    }

    /// Sorts items into their shards, keeping their order. Empty shards are left out.
    pub fn split<T>(
        items: impl IntoIterator<Item = T>,
        shard_of: impl Fn(&T) -> Self,
    ) -> impl Iterator<Item = (Self, Vec<T>)> {
        let mut shards = [const { Vec::new() }; SHARDS];
        for item in items {
            shards[shard_of(&item).0].push(item);
        }
        Self::all().zip(shards).filter(|(_, items)| !items.is_empty())
    }
}

#[derive(Clone)]
pub struct Keys {
    prefixes: Arc<[String; SHARDS]>,
}

impl Keys {
    pub fn new(deployment: &str) -> Self {
        let deployment = xxh3_64(deployment.as_bytes());
        let prefix = |shard| format!("stockade:1:{{{deployment:016x}.{shard}}}:");
        Self { prefixes: Arc::new(std::array::from_fn(prefix)) }
    }

    /// Each part but the last is led by its length, so `a:b` + `c` and `a` + `b:c` differ.
    pub fn key(&self, shard: Shard, kind: &'static str, parts: &[&str]) -> String {
        let mut key = String::with_capacity(96);
        key.extend([&self.prefixes[shard.0], kind]);
        if let Some((last, leading)) = parts.split_last() {
            for part in leading {
                key.extend([":", itoa::Buffer::new().format(part.len()), ":", part]);
            }
            key.extend([":", last]);
        }
        key
    }

    pub fn hash_tag(&self, shard: Shard) -> &str {
        self.prefixes[shard.0].split(['{', '}']).nth(1).unwrap_or_default()
    }

    /// A `SCAN` pattern for the keys of a kind that has one part, in every shard.
    pub fn pattern(&self, kind: &'static str) -> String {
        let deployment = self.prefixes[0].trim_end_matches("0}:");
        format!("{deployment}*}}:{kind}:*")
    }

    pub fn id_in(&self, key: &str, kind: &'static str) -> Option<Id> {
        Some(Id::trusted(key.split_once("}:")?.1.strip_prefix(kind)?.strip_prefix(':')?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_cannot_run_together() {
        let keys = Keys::new("shop");
        let key = |parts| keys.key(Shard(0), "gate", parts);
        assert_ne!(key(&["a:b", "c"]), key(&["a", "b:c"]));
    }

    #[test]
    fn deployments_have_keys_of_their_own() {
        let key = |name| Keys::new(name).key(Shard(0), "gate", &["a"]);
        assert_ne!(key("shop"), key("staging"));
    }
}
