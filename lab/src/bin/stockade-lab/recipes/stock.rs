//! Selling one unit. In every recipe, MySQL books an order once, however often it is told of it.

use std::sync::LazyLock;

use actix_web::{HttpRequest, HttpResponse, post, put, web};
use anyhow::Context;
use redis::{AsyncCommands, Script};
use serde::Deserialize;
use sqlx::{MySqlConnection, query, query_scalar};

use super::{Recipe, Reply, Shared, Stores, note, queue};

static DEDUCT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../../../../lua/deduct.lua")));
const SALES: &str = "sales";

#[derive(Deserialize)]
struct Level {
    on_hand: i64,
}

#[put("/v1/stock/{sku}")]
pub async fn create(stores: Shared, sku: web::Path<String>, level: web::Json<Level>) -> Reply {
    let insert = query("INSERT INTO stock_levels VALUES (?, ?)").bind(&*sku).bind(level.on_hand);
    insert.execute(&stores.mysql).await?;
    stores.redis.open().await?.set::<_, _, ()>(key(&sku), level.on_hand).await?;
    Ok(HttpResponse::Created().finish())
}

#[post("/v1/stock/{sku}/deductions")]
pub async fn deduct(stores: Shared, sku: web::Path<String>, request: HttpRequest) -> Reply {
    let order = request.headers().get("idempotency-key").ok_or("no key")?.to_str()?;
    let sold = match stores.recipe {
        Recipe::ReadThenWrite => read_then_write(&stores, order, &sku).await?,
        _ => deduct_in_redis(&stores, order, &sku).await?,
    };
    Ok(if sold { HttpResponse::Created() } else { HttpResponse::Conflict() }.finish())
}

async fn read_then_write(stores: &Stores, order: &str, sku: &str) -> anyhow::Result<bool> {
    let mut transaction = stores.mysql.begin().await?;
    if !is_new(&mut transaction, order, sku).await? {
        return Ok(true);
    }
    let on_hand = query_scalar("SELECT on_hand FROM stock_levels WHERE sku = ?").bind(sku);
    let on_hand: i64 = on_hand.fetch_one(&mut *transaction).await?;
    if on_hand < 1 {
        return Ok(false);
    }
    note(format!("Reads {on_hand}, so will write {}", on_hand - 1));
    let update = query("UPDATE stock_levels SET on_hand = ? WHERE sku = ?").bind(on_hand - 1);
    update.bind(sku).execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(true)
}

/// The script decides, and MySQL is told: in the request, or through a queue.
async fn deduct_in_redis(stores: &Stores, order: &str, sku: &str) -> anyhow::Result<bool> {
    let mut call = DEDUCT.key(key(sku));
    call.arg(1);
    if stores.recipe == Recipe::LuaAndQueue {
        call.key(SALES).arg((order, sku));
    }
    let sold = call.invoke_async(&mut stores.redis.open().await?).await?;
    if sold && stores.recipe == Recipe::BareLua {
        book(stores, order, sku).await?;
    }
    Ok(sold)
}

pub async fn consume(stores: &Stores) -> anyhow::Result<()> {
    queue::consume(&stores.queue, SALES, async |order, sale| {
        book(stores, order, &sale.get::<String>("sku").context("no SKU")?).await
    })
    .await
}

async fn book(stores: &Stores, order: &str, sku: &str) -> anyhow::Result<()> {
    let mut transaction = stores.mysql.begin().await?;
    if is_new(&mut transaction, order, sku).await? {
        let update = query("UPDATE stock_levels SET on_hand = on_hand - 1 WHERE sku = ?");
        update.bind(sku).execute(&mut *transaction).await?;
    }
    Ok(transaction.commit().await?)
}

async fn is_new(transaction: &mut MySqlConnection, order: &str, sku: &str) -> sqlx::Result<bool> {
    let insert = query("INSERT IGNORE INTO orders VALUES (?, ?)").bind(order).bind(sku);
    Ok(insert.execute(transaction).await?.rows_affected() == 1)
}

fn key(sku: &str) -> String {
    format!("stock:{sku}")
}
