//! The lab's three tables: who runs, and against what.

use crate::races::products::{LONG_STALL, SHORT_STALL};
use crate::races::{Race, likes, products, stock};
use crate::recipes::Recipe;
use crate::rig::Subject;

pub struct Table {
    pub name: &'static str,
    pub about: &'static str,
    pub rows: &'static [Heading<Subject>],
    pub columns: &'static [Heading<Race>],
}

pub struct Heading<T> {
    pub of: T,
    pub name: &'static str,
    pub about: &'static str,
}

const fn recipe(recipe: Recipe, name: &'static str, about: &'static str) -> Heading<Subject> {
    Heading { of: Subject::Recipe(recipe), name, about }
}

const fn stockade(about: &'static str) -> Heading<Subject> {
    Heading { of: Subject::Stockade, name: "Stockade", about }
}

const fn race(of: Race, name: &'static str, about: &'static str) -> Heading<Race> {
    Heading { of, name, about }
}

pub const TABLES: &[Table] = &[PRODUCTS, STOCK, LIKES];

#[rustfmt::skip]
const PRODUCTS: Table = Table {
    name: "Products",
    about: "A cached product changes. For how long does another instance serve the old one?",
    rows: &[
        recipe(Recipe::DeleteThenWrite, "Delete, then write", "Deletes the entry, then updates the row."),
        recipe(Recipe::WriteThenDelete, "Write, then delete", "Updates the row, then deletes the entry, with three retries."),
        recipe(Recipe::UpdateOnWrite, "Update the cache", "Updates the row, then stores the new value in the cache."),
        recipe(Recipe::DoubleDelete, "Delayed double delete", "Deletes, updates the row, and deletes again from a timer 500 ms later."),
        recipe(Recipe::QueuedDelete, "Delete through a queue", "Updates the row, then sends a message. A consumer deletes, and retries until it has."),
        recipe(Recipe::Binlog, "Binlog invalidation", "Only updates the row. A consumer reads the binlog and deletes, and retries until it has."),
        recipe(Recipe::VersionScript, "Version script", "Readers and writers store through a script that takes only a higher version."),
        recipe(Recipe::VersionScriptAndDelete, "Version script and delete", "Readers store through the version script, and writers delete."),
        stockade("Fills under a lease, commits each delete to an outbox, and follows the binlog."),
    ],
    columns: &[
        race(Race::Product(products::Race::ReaderInTheGap), "Reader in the gap", "B reads after A has begun to write, and before A commits."),
        race(Race::Product(products::Race::SlowReader(SHORT_STALL)), "Slow reader", "B reads the old row, and stalls until 0.1 s after A's write, which is less than the delay."),
        race(Race::Product(products::Race::SlowReader(LONG_STALL)), "Slower reader", "B reads the old row, and stalls until 1 s after A's write, which is more than the delay."),
        race(Race::Product(products::Race::TwoWriters), "Two writers", "A commits first, and gets to the cache last."),
        race(Race::Product(products::Race::Crash), "Crash", "B reads during A's write, and A is killed between its commit and its delete."),
        race(Race::Product(products::Race::FailedDelete), "Failed delete", "B reads during A's write. From the commit, A and the consumer can't reach the cache for 2 s."),
        race(Race::Product(products::Race::DeadConsumer), "Dead consumer", "The process that reads the queue or the binlog, if there is one, is killed and stays dead."),
        race(Race::Product(products::Race::ChangeInSql), "Change in SQL", "The row is updated behind the application's back."),
    ],
};

#[rustfmt::skip]
const STOCK: Table = Table {
    name: "Stock",
    about: "Ten units are sold until a buyer is refused. How many buyers were told yes?",
    rows: &[
        recipe(Recipe::ReadThenWrite, "Read, then write", "Reads the level, checks it and writes it back, in one MySQL transaction."),
        recipe(Recipe::BareLua, "Bare Lua", "A script checks and decrements in Redis, and the request then books the sale in MySQL."),
        recipe(Recipe::LuaAndQueue, "Lua and a queue", "The script also queues the sale, and a consumer books it after the answer."),
        stockade("A Lua gate shields MySQL, which decides, and has the sale before the answer."),
    ],
    columns: &[
        race(Race::Stock(stock::Race::Crowd), "Crowd", "Forty buyers arrive while the first sale's commit is slow."),
        race(Race::Stock(stock::Race::Retry), "Retry", "A buyer's answer is lost, and the buyer asks again with the same key."),
        race(Race::Stock(stock::Race::Crash), "Crash", "A is killed just before it commits a sale, and is started again."),
        race(Race::Stock(stock::Race::RedisLoss), "Redis loss", "Redis comes back without the last four sales, as after a failover."),
    ],
};

#[rustfmt::skip]
const LIKES: Table = Table {
    name: "Likes",
    about: "Twenty likes are acknowledged, half of them during a flush. How many does MySQL end with?",
    rows: &[
        recipe(Recipe::TakeThenAdd, "Take, then add", "Takes the unflushed count out of Redis, then adds it in MySQL."),
        recipe(Recipe::AddThenSubtract, "Add, then subtract", "Adds the unflushed count in MySQL, then subtracts it in Redis."),
        recipe(Recipe::CopyTotal, "Copy the total", "Keeps the total in Redis, and copies it over MySQL's."),
        stockade("Journals each batch in Redis and in the instance. MySQL records which batches it has."),
    ],
    columns: &[
        race(Race::Likes(likes::Race::CrashBeforeCommit), "Crash before the commit", "A is killed just before its flush commits, and is started again."),
        race(Race::Likes(likes::Race::CrashAfterCommit), "Crash after the commit", "A is killed just after its flush commits, and is started again."),
        race(Race::Likes(likes::Race::RedisLoss), "Redis loss", "Redis loses everything during a flush."),
    ],
};
