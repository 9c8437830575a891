//! Samples of a table that cost the same however large it is.

use std::sync::Arc;

use parking_lot::Mutex;
use sqlx::FromRow;
use sqlx::mysql::MySqlRow;

use super::mysql::{self, Session};
use super::sql::{Sql, sql};

/// Each sample goes on from the last one. Only the first, and the one after the table's end, look
/// for a random place.
#[derive(Clone)]
pub struct Sampler<T> {
    table: &'static str,
    last: Arc<Mutex<Option<T>>>,
}

impl<T: Clone + for<'r> FromRow<'r, MySqlRow>> Sampler<T> {
    pub fn of(table: &'static str) -> Self {
        Self { table, last: Arc::default() }
    }

    /// `in_order_after` selects the rows after one, or all of them, by their key.
    pub async fn next(
        &self,
        session: &mut Session,
        size: i64,
        in_order_after: impl Fn(Option<&T>) -> Sql,
    ) -> Result<Vec<T>, mysql::Error> {
        let following = self.last.lock().as_ref().map(|last| in_order_after(Some(last)));
        let [mut rows] =
            session.run([following.map_or(sql![], |rows| sql![rows, " LIMIT ", size])]).await?;
        if (rows.len() as i64) < size {
            let spare = (session.count(self.table).await? - size).max(0);
            // Near either end, the place is moved onto it, so that those rows get their turn too.
            let offset = rand::random_range(-size..=spare + size).clamp(0, spare);
            let [anywhere] =
                session.run([sql![in_order_after(None), " LIMIT ", offset, ", ", size]]).await?;
            rows = anywhere;
        }
        let sample: Vec<T> = mysql::decode(&rows)?;
        *self.last.lock() = sample.last().cloned();
        Ok(sample)
    }
}
