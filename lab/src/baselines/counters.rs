//! Counters as a bare INCR, which never reaches MySQL, and likes as a transaction each.

use actix_web::{HttpResponse, get, post, put, web};
use redis::AsyncCommands;
use serde::Serialize;
use sqlx::query;

use super::{Recipe, Reply, Shared};

pub fn routes(config: &mut web::ServiceConfig) {
    config.service(web::scope("/v1/counters").service(increment).service(count));
    config.service(web::scope("/v1/likes").service(like));
}

#[derive(Serialize)]
struct Count<'c> {
    name: &'c str,
    count: i64,
}

#[post("/{name}/increments")]
async fn increment(stores: Shared, name: web::Path<String>) -> Reply {
    let total = match stores.recipe {
        Recipe::Empty => 0,
        _ => stores.redis(async |redis| redis.incr(format!("lab:count:{name}"), 1).await).await?,
    };
    Ok(HttpResponse::Ok().json(Count { name: &name, count: total }))
}

#[get("/{name}")]
async fn count(stores: Shared, name: web::Path<String>) -> Reply {
    let total: Option<i64> =
        stores.redis(async |redis| redis.get(format!("lab:count:{name}")).await).await?;
    Ok(HttpResponse::Ok().json(Count { name: &name, count: total.unwrap_or(0) }))
}

#[put("/{item}/users/{user}")]
async fn like(stores: Shared, path: web::Path<(String, String)>) -> Reply {
    let (item, user) = &*path;
    let mut transaction = stores.mysql.begin().await?;
    let row = query("INSERT IGNORE INTO lab_likes VALUES (?, ?)").bind(item).bind(user);
    let added = row.execute(&mut *transaction).await?.rows_affected();
    // LAST_INSERT_ID brings the new count back without a read.
    let total = query(
        "INSERT INTO lab_like_counts VALUES (?, LAST_INSERT_ID(1)) \
         ON DUPLICATE KEY UPDATE count = LAST_INSERT_ID(count + ?)",
    );
    let total = total.bind(item).bind(added).execute(&mut *transaction).await?.last_insert_id();
    transaction.commit().await?;
    Ok(HttpResponse::Ok().json(Count { name: item, count: total.try_into()? }))
}
