//! INCR in Redis, and the three usual ways to flush that to MySQL.

use std::time::Duration;

use actix_web::{HttpResponse, get, put, web};
use redis::AsyncCommands;
use serde_json::json;
use sqlx::{query, query_scalar};

use super::{Recipe, Reply, Shared, Stores, note};

/// As often as Stockade does.
const FLUSH_EVERY: Duration = Duration::from_millis(200);
/// The items that have a count in Redis.
const ITEMS: &str = "items";
const ADD: &str =
    "INSERT INTO like_counts VALUES (?, ?) ON DUPLICATE KEY UPDATE count = count + VALUES(count)";
const OVERWRITE: &str = "REPLACE INTO like_counts VALUES (?, ?)";

#[put("/v1/likes/{item}/users/{user}")]
pub async fn like(stores: Shared, path: web::Path<(String, String)>) -> Reply {
    let (item, mut redis) = (&path.0, stores.redis.open().await?);
    // The other two keep only what MySQL doesn't have yet.
    if stores.recipe == Recipe::CopyTotal && !redis.exists(key(item)).await? {
        redis.set_nx::<_, _, ()>(key(item), stored(&stores, item).await?).await?;
    }
    redis::pipe().atomic().incr(key(item), 1).sadd(ITEMS, item).exec_async(&mut redis).await?;
    Ok(HttpResponse::Ok().finish())
}

#[get("/v1/likes/{item}")]
pub async fn count(stores: Shared, item: web::Path<String>) -> Reply {
    Ok(HttpResponse::Ok().json(json!({"stored": stored(&stores, &item).await?})))
}

pub async fn keep_flushing(stores: &Stores) -> anyhow::Result<()> {
    let mut redis = stores.redis.open().await?;
    loop {
        tokio::time::sleep(FLUSH_EVERY).await;
        for item in redis.smembers::<_, Vec<String>>(ITEMS).await? {
            let likes: Option<i64> = match stores.recipe {
                Recipe::TakeThenAdd => redis.get_del(key(&item)).await?,
                _ => redis.get(key(&item)).await?,
            };
            let Some(likes @ 1..) = likes else { continue };
            note(format!("Flushes {likes}"));
            let write = if stores.recipe == Recipe::CopyTotal { OVERWRITE } else { ADD };
            let mut transaction = stores.mysql.begin().await?;
            query(write).bind(&item).bind(likes).execute(&mut *transaction).await?;
            transaction.commit().await?;
            if stores.recipe == Recipe::AddThenSubtract {
                redis.decr::<_, _, ()>(key(&item), likes).await?;
            }
        }
    }
}

async fn stored(stores: &Stores, item: &str) -> sqlx::Result<i64> {
    let row = query_scalar("SELECT count FROM like_counts WHERE item = ?").bind(item);
    Ok(row.fetch_optional(&stores.mysql).await?.unwrap_or(0))
}

fn key(item: &str) -> String {
    format!("likes:{item}")
}
