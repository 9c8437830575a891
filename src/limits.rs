//! Every limit that a caller can run into.

use std::time::Duration;

/// The largest whole number that JavaScript and Lua hold exactly.
pub const MAX_NUMBER: i64 = (1 << 53) - 1;

pub const ID_BYTES: usize = 128;
pub const REASON_BYTES: usize = 500;
pub const BODY_BYTES: usize = 1 << 20;
pub const BATCH_BODY_BYTES: usize = 16 << 20;
pub const CART_LINES: usize = 2_000;
pub const BATCH_ENTRIES: usize = 1_000;
pub const IMPORT_BYTES: u64 = 256 << 20;
/// Values of a repeated query parameter.
pub const READ_AT_ONCE: usize = 100;
pub const PAGE_ITEMS: i64 = 1_000;
/// A page of products ends early once it is this large.
pub const PAGE_BYTES: usize = 8 << 20;
pub const DEFAULT_PAGE_ITEMS: i64 = 100;

/// Live streams that an instance keeps open, and different things that they may follow between them.
pub const LIVE_STREAMS: usize = 10_000;
pub const LIVE_SUBJECTS: usize = 50_000;
/// Of those streams, one shopper's.
pub const SHOPPER_STREAMS: usize = 16;

pub const AUDIT_SAMPLE: i64 = 10_000;

pub const NAME_CHARS: usize = 1_000;
pub const PRODUCT_SKUS: usize = 1_000;
pub const ATTRIBUTE_DEPTH: usize = 20;

pub const HOLD_SECONDS: i64 = 90 * 24 * 60 * 60;
pub const MIN_KEY_CHARS: usize = 16;

/// Rows that the requests in one queue may name between them. Past it, 503.
pub const QUEUE_ROWS: usize = 65_536;
/// Rows that one batch takes from a queue.
pub const BATCH_ROWS: usize = 2_048;
/// A request that has waited this long for its turn, or for a lock, gets 503.
pub const QUEUE_WAIT: Duration = Duration::from_secs(5);
/// How long a client may take to send a body.
pub const BODY_WAIT: Duration = Duration::from_secs(30);
