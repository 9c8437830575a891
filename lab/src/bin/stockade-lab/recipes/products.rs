//! Cache-aside with a TTL. The recipes share the read, and differ in what a write does.

use std::sync::LazyLock;
use std::time::Duration;

use actix_web::{HttpResponse, get, put, web};
use redis::{AsyncCommands, RedisResult, Script};
use serde::{Deserialize, Serialize};
use sqlx::{query, query_as, query_scalar};
use tokio::time::sleep;

use super::{Recipe, Reply, Shared, Stores, note, queue};

/// Both are Stockade's defaults too.
pub const DELETE_DELAY: Duration = Duration::from_millis(500);
const TTL_SECONDS: u64 = 300;
const RETRY_PAUSES_MS: [u64; 3] = [50, 100, 150];
const DELETES: &str = "deletes";
pub const GAVE_UP: &str = "Gives up on the cache";

static SET_IF_NEWER: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../../../../lua/races/set_if_newer.lua")));

#[derive(Deserialize, Serialize)]
struct Product {
    name: String,
}

#[get("/v1/products/{id}")]
pub async fn read(stores: Shared, id: web::Path<String>) -> Reply {
    let (name, status) = match stores.redis.open().await?.get(key(&id)).await? {
        Some(name) => (name, "hit"),
        None => {
            let row = query_as("SELECT name, version FROM products WHERE id = ?").bind(&*id);
            let (name, version): (String, i64) = row.fetch_one(&stores.mysql).await?;
            store(&stores, &id, &name, version).await?;
            (name, "fwd=miss")
        }
    };
    let status = ("Cache-Status", format!("recipe; {status}"));
    Ok(HttpResponse::Ok().insert_header(status).json(Product { name }))
}

#[put("/v1/products/{id}")]
pub async fn write(stores: Shared, id: web::Path<String>, product: web::Json<Product>) -> Reply {
    let (id, name) = (id.into_inner(), &product.name);
    if matches!(stores.recipe, Recipe::DeleteThenWrite | Recipe::DoubleDelete) {
        with_retries(async || delete(&stores, &id).await).await;
    }

    let mut transaction = stores.mysql.begin().await?;
    let update = query("UPDATE products SET name = ?, version = version + 1 WHERE id = ?");
    update.bind(name).bind(&id).execute(&mut *transaction).await?;
    let version = query_scalar("SELECT version FROM products WHERE id = ?").bind(&id);
    let version = version.fetch_one(&mut *transaction).await?;
    transaction.commit().await?;

    match stores.recipe {
        Recipe::WriteThenDelete | Recipe::VersionScriptAndDelete => {
            with_retries(async || delete(&stores, &id).await).await;
        }
        Recipe::UpdateOnWrite | Recipe::VersionScript => {
            with_retries(async || store(&stores, &id, name, version).await).await;
        }
        Recipe::DoubleDelete => drop(actix_web::rt::spawn(async move {
            sleep(DELETE_DELAY).await;
            with_retries(async || delete(&stores, &id).await).await;
        })),
        Recipe::QueuedDelete => {
            stores.queue.open().await?.xadd(DELETES, "*", &[("id", id)]).await?
        }
        _ => {}
    }
    Ok(HttpResponse::Ok().json(product))
}

pub async fn consume(stores: &Stores) -> anyhow::Result<()> {
    queue::consume(&stores.queue, DELETES, async |id, _| Ok(delete(stores, id).await?)).await
}

pub async fn delete(stores: &Stores, id: &str) -> RedisResult<()> {
    stores.redis.open().await?.del(key(id)).await
}

async fn store(stores: &Stores, id: &str, name: &str, version: i64) -> RedisResult<()> {
    let mut redis = stores.redis.open().await?;
    if matches!(stores.recipe, Recipe::VersionScript | Recipe::VersionScriptAndDelete) {
        let mut call = SET_IF_NEWER.key(key(id));
        call.key(format!("version:{id}")).arg((name, version));
        if !call.invoke_async(&mut redis).await? {
            note(format!("The script refuses version {version}"));
        }
        Ok(())
    } else {
        redis.set_ex(key(id), name, TTL_SECONDS).await
    }
}

/// The write stands whatever becomes of the cache.
async fn with_retries(change_cache: impl AsyncFn() -> RedisResult<()>) {
    let mut pauses_ms = RETRY_PAUSES_MS.into_iter();
    while change_cache().await.is_err() {
        let Some(pause_ms) = pauses_ms.next() else { return note(GAVE_UP) };
        note("Can't reach Redis; will try again");
        sleep(Duration::from_millis(pause_ms)).await;
    }
}

fn key(id: &str) -> String {
    format!("product:{id}")
}
