//! Reading rows by key, many callers to a query.

use std::hash::Hash;

use foldhash::{HashMap, HashSet};
use sqlx::FromRow;
use sqlx::mysql::MySqlRow;

use super::batch::{Batcher, queue};
use super::mysql::{self, Session};
use super::sql::Sql;
use super::{Stores, Unavailable};

/// A row that can be read by its key, many at once.
pub trait Record: for<'r> FromRow<'r, MySqlRow> + Clone + Send + Sync + 'static {
    type Key: Clone + Eq + Hash + Send + Sync;

    fn key(&self) -> &Self::Key;
    fn select<'k>(keys: impl IntoIterator<Item = &'k Self::Key>) -> Sql;

    fn by_key(rows: &[MySqlRow]) -> Result<HashMap<Self::Key, Self>, mysql::Error> {
        let records = mysql::decode::<Self>(rows)?.into_iter();
        Ok(records.map(|record| (record.key().clone(), record)).collect())
    }
}

/// Batched reads from MySQL. A read never joins one already under way, so it sees every write
/// that was acknowledged before it began.
#[derive(Clone)]
pub struct Reader<R: Record>(Batcher<Vec<R::Key>, Vec<Option<R>>>);

impl<R: Record> Reader<R> {
    pub fn start(name: &'static str, stores: &Stores) -> Self {
        let (batcher, mut batches) = queue::<Vec<R::Key>, _>(name, &stores.tasks);
        let mut session = stores.mysql.session();
        stores.tasks.spawn(async move {
            while let Some(jobs) = batches.next().await {
                let keys = jobs.iter().flat_map(|job| &job.request).collect();
                let found = Self::fetch(&mut session, keys).await;
                for job in jobs {
                    let keys = job.request.iter();
                    let answer = found.as_ref().map_err(|why| *why);
                    let answer = answer.map(|found| keys.map(|k| found.get(k).cloned()).collect());
                    job.answer(answer);
                }
            }
        });
        Self(batcher)
    }

    async fn fetch(
        session: &mut Session,
        keys: HashSet<&R::Key>,
    ) -> Result<HashMap<R::Key, R>, Unavailable> {
        let [rows] = session.run([R::select(keys)]).await?;
        Ok(R::by_key(&rows)?)
    }

    /// The records, in the order of their keys.
    pub async fn many(&self, keys: Vec<R::Key>) -> Result<Vec<Option<R>>, Unavailable> {
        let rows = keys.len();
        self.0.submit(keys, rows).await
    }

    pub async fn one(&self, key: R::Key) -> Result<Option<R>, Unavailable> {
        Ok(self.many(vec![key]).await?.pop().flatten())
    }
}
