//! SQL text for batches.
//!
//! A batch's statements differ in length and travel several to a round trip, which prepared
//! statements allow neither of. So values are written into the text, as numbers or hex literals:
//! no quoting rule is involved. Only a `&'static str` counts as SQL, so a caller's text can't.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::error::BoxDynError;
use sqlx::mysql::{MySqlTypeInfo, MySqlValueRef};
use sqlx::{Decode, MySql, Type};
use uuid::Uuid;

use crate::value::{Id, Time};

/// One statement: `sql!["SELECT a FROM t WHERE id IN (", List(ids), ")"]`.
macro_rules! sql {
    ($($part:expr),* $(,)?) => { $crate::store::sql::Sql::default()$(.then($part))* };
}
pub(crate) use sql;

/// MySQL's clock when the statement began, as a [`Time`].
pub const NOW: &str = "CAST(UNIX_TIMESTAMP(NOW(3)) * 1000 AS SIGNED)";
/// MySQL's clock as each row is read, and so after any wait for its lock.
pub const ROW_TIME: &str = "CAST(UNIX_TIMESTAMP(SYSDATE(3)) * 1000 AS SIGNED)";

#[derive(Clone, Default)]
pub struct Sql {
    text: String,
    has_empty_list: bool,
}

impl Sql {
    #[must_use]
    pub fn then(mut self, part: impl Part) -> Self {
        part.write(&mut self);
        self
    }

    /// Makes a `SELECT` give up after `patience`. InnoDB's own lock timeout is in whole seconds.
    #[must_use]
    pub fn within(mut self, patience: Duration) -> Self {
        let (seconds, millis) = (patience.as_secs_f64(), patience.as_millis());
        let limited = format!(
            "/*M! SET STATEMENT max_statement_time = {seconds} FOR */ \
             SELECT /*+ MAX_EXECUTION_TIME({millis}) */"
        );
        self.text = self.text.replacen("SELECT", &limited, 1);
        self
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// The text to send. A statement over an empty list has nothing to do, and no text.
    pub(super) fn text(&self) -> Option<&str> {
        (!self.has_empty_list && !self.text.is_empty()).then_some(&self.text)
    }
}

/// A piece of a statement.
pub trait Part {
    fn write(self, sql: &mut Sql);
}

impl Part for &'static str {
    fn write(self, sql: &mut Sql) {
        sql.text.push_str(self);
    }
}

impl Part for Sql {
    fn write(self, sql: &mut Sql) {
        sql.text.push_str(&self.text);
        sql.has_empty_list |= self.has_empty_list;
    }
}

impl Part for i64 {
    fn write(self, sql: &mut Sql) {
        sql.text.push_str(itoa::Buffer::new().format(self));
    }
}

impl Part for Time {
    fn write(self, sql: &mut Sql) {
        self.0.write(sql);
    }
}

impl Part for &[u8] {
    fn write(self, sql: &mut Sql) {
        sql.text.extend(["x'", &const_hex::encode(self), "'"]);
    }
}

impl Part for &Id {
    fn write(self, sql: &mut Sql) {
        self.as_str().as_bytes().write(sql);
    }
}

impl Part for Uuid {
    fn write(self, sql: &mut Sql) {
        self.as_bytes().as_slice().write(sql);
    }
}

impl<T: Part> Part for Option<T> {
    fn write(self, sql: &mut Sql) {
        match self {
            Some(value) => value.write(sql),
            None => "NULL".write(sql),
        }
    }
}

/// A value of an `ENUM` column.
pub struct Name(pub &'static str);

impl Part for Name {
    fn write(self, sql: &mut Sql) {
        sql.text.extend(["'", self.0, "'"]);
    }
}

/// Values with commas between them.
pub struct List<I>(pub I);

impl<I: IntoIterator<Item: Part>> Part for List<I> {
    fn write(self, sql: &mut Sql) {
        join(self.0, ",", sql);
    }
}

/// A condition that one of these holds.
pub struct AnyOf<I>(pub I);

impl<I: IntoIterator<Item: Part>> Part for AnyOf<I> {
    fn write(self, sql: &mut Sql) {
        "(".write(sql);
        join(self.0, " OR ", sql);
        ")".write(sql);
    }
}

fn join(items: impl IntoIterator<Item: Part>, between: &'static str, sql: &mut Sql) {
    let mut separator = "";
    for item in items {
        separator.write(sql);
        item.write(sql);
        separator = between;
    }
    sql.has_empty_list |= separator.is_empty();
}

/// A condition that two columns hold one of these pairs. Pairs with the same first value share an
/// `IN` list, which MySQL plans much faster than a list of rows.
pub struct Pairs<I>(pub &'static str, pub &'static str, pub I);

impl<A: Part + Ord, B: Part, I: IntoIterator<Item = (A, B)>> Part for Pairs<I> {
    fn write(self, sql: &mut Sql) {
        let mut groups = BTreeMap::<A, Vec<B>>::new();
        for (first, second) in self.2 {
            groups.entry(first).or_default().push(second);
        }
        let group = |(first, seconds)| {
            sql![self.0, " = ", first, " AND ", self.1, " IN (", List(seconds), ")"]
        };
        AnyOf(groups.into_iter().map(group)).write(sql);
    }
}

/// A tuple is a row: `(a,b,c)`.
macro_rules! rows {
    ($first:ident) => {};
    ($first:ident $($rest:ident)+) => {
        impl<$first: Part, $($rest: Part),+> Part for ($first, $($rest),+) {
            #[expect(non_snake_case)]
            fn write(self, sql: &mut Sql) {
                let ($first, $($rest),+) = self;
                "(".write(sql);
                $first.write(sql);
                $(",".write(sql); $rest.write(sql);)+
                ")".write(sql);
            }
        }
        rows!($($rest)+);
    };
}
rows!(A B C D E F G H I J K L);

/// A value kept as JSON in a binary column.
pub struct Json<T>(pub T);

impl<T: Serialize> Part for Json<T> {
    fn write(self, sql: &mut Sql) {
        let json = serde_json::to_vec(&self.0).expect("stored values have string keys");
        json.as_slice().write(sql);
    }
}

/// Lets a type be read from a column, by way of a type that sqlx knows.
macro_rules! column {
    ([$($generics:tt)*] $type:ty, |$stored:ident: $as:ty| $convert:expr) => {
        impl<$($generics)*> Type<MySql> for $type {
            fn type_info() -> MySqlTypeInfo {
                <$as as Type<MySql>>::type_info()
            }

            fn compatible(column: &MySqlTypeInfo) -> bool {
                <$as as Type<MySql>>::compatible(column)
            }
        }

        impl<'r, $($generics)*> Decode<'r, MySql> for $type {
            fn decode(value: MySqlValueRef<'r>) -> Result<Self, BoxDynError> {
                let $stored = <$as as Decode<MySql>>::decode(value)?;
                Ok($convert)
            }
        }
    };
}
column!([] Id, |bytes: &[u8]| Id::trusted(&String::from_utf8_lossy(bytes)));
column!([] Time, |millis: i64| Time(millis));
column!([T: DeserializeOwned] Json<T>, |bytes: &[u8]| Json(serde_json::from_slice(bytes)?));
