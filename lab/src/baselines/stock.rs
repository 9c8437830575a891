//! Stock: a Lua script, then MySQL either in the request or behind it.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use actix_web::{HttpRequest, HttpResponse, get, post, put, web};
use redis::streams::{StreamId, StreamReadOptions, StreamReadReply};
use redis::{AsyncCommands, Script};
use serde::{Deserialize, Serialize};
use sqlx::{QueryBuilder, query, query_as, query_scalar};
use tokio::sync::oneshot;

use super::floor::Sale;
use super::{Recipe, Reply, Shared};

static DEDUCT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../../lua/deduct.lua")));
const SALES: &str = "lab:sales";

pub fn routes(config: &mut web::ServiceConfig) {
    config.service(
        web::scope("/v1/stock").service(deduct).service(level).service(open).service(restock),
    );
    config.service(web::scope("/v1/reservations").service(hold).service(confirm));
}

#[derive(Deserialize, Serialize)]
struct Line {
    #[serde(default)]
    sku: String,
    quantity: i64,
}

#[derive(Deserialize)]
struct Cart {
    lines: [Line; 1],
}

#[derive(Serialize)]
struct Order<'o> {
    id: &'o str,
    status: &'o str,
    lines: [Line; 1],
}

#[derive(Serialize)]
struct Level<'l> {
    sku: &'l str,
    available: i64,
}

#[post("/{sku}/deductions")]
async fn deduct(
    stores: Shared,
    request: HttpRequest,
    sku: web::Path<String>,
    body: web::Bytes,
) -> Reply {
    let line = Line { sku: sku.into_inner(), ..serde_json::from_slice(&body)? };
    let take = "UPDATE lab_stock SET on_hand = on_hand - ? WHERE sku = ? AND on_hand - held - confirmed >= ?";
    sell(&stores, &request, line, "fulfilled", take).await
}

#[post("")]
async fn hold(stores: Shared, request: HttpRequest, body: web::Bytes) -> Reply {
    let Cart { lines: [line] } = serde_json::from_slice(&body)?;
    let take =
        "UPDATE lab_stock SET held = held + ? WHERE sku = ? AND on_hand - held - confirmed >= ?";
    sell(&stores, &request, line, "held", take).await
}

async fn sell(
    stores: &Shared,
    request: &HttpRequest,
    line: Line,
    status: &str,
    take: &'static str,
) -> Reply {
    let id = key(request)?;
    let sold_out =
        || Ok(HttpResponse::Conflict().json(BTreeMap::from([("code", "insufficient_stock")])));

    if stores.recipe == Recipe::Floor {
        let (committed, commit) = oneshot::channel();
        let (key, sku, quantity) = (id.into(), line.sku.clone(), line.quantity);
        stores.sales.send(Sale { key, sku, quantity, committed })?;
        commit.await?;
    }
    if matches!(stores.recipe, Recipe::Pooled | Recipe::Multiplexed) {
        let mut script = DEDUCT.key(format!("lab:stock:{}", line.sku));
        script.arg(line.quantity);
        if stores.recipe == Recipe::Multiplexed {
            script.key(SALES).arg(id).arg(&line.sku);
        }
        loop {
            match stores.redis(async |redis| script.invoke_async(redis).await).await? {
                Some(true) => break,
                Some(false) => return sold_out(),
                None => load(stores, &line.sku).await?,
            }
        }
    }
    if stores.recipe == Recipe::Pooled {
        // The contended row comes last, so that its lock is held for as short a time as can be.
        let mut transaction = stores.mysql.begin().await?;
        let order = query("INSERT INTO lab_orders VALUES (?, ?, ?, ?)");
        order
            .bind(id)
            .bind(&line.sku)
            .bind(line.quantity)
            .bind(status)
            .execute(&mut *transaction)
            .await?;
        let take = query(take).bind(line.quantity).bind(&line.sku).bind(line.quantity);
        if take.execute(&mut *transaction).await?.rows_affected() == 0 {
            return sold_out();
        }
        transaction.commit().await?;
    }
    Ok(HttpResponse::Created().json(Order { id, status, lines: [line] }))
}

/// Fills in a count that Redis doesn't have.
async fn load(stores: &Shared, sku: &str) -> anyhow::Result<()> {
    let left = query_scalar("SELECT on_hand - held - confirmed FROM lab_stock WHERE sku = ?");
    let left: i64 = left.bind(sku).fetch_one(&stores.mysql).await?;
    stores.redis(async |redis| redis.set_nx(format!("lab:stock:{sku}"), left).await).await
}

#[derive(Deserialize)]
struct Opening {
    on_hand: i64,
}

#[put("/{sku}")]
async fn open(stores: Shared, sku: web::Path<String>, body: web::Bytes) -> Reply {
    let Opening { on_hand } = serde_json::from_slice(&body)?;
    let row = query("INSERT IGNORE INTO lab_stock (sku, on_hand) VALUES (?, ?)");
    row.bind(&*sku).bind(on_hand).execute(&stores.mysql).await?;
    Ok(HttpResponse::Created().finish())
}

#[derive(Deserialize)]
struct Adjustment {
    delta: i64,
}

/// The key is kept in MySQL, so that a retry adds nothing.
#[post("/{sku}/adjustments")]
async fn restock(
    stores: Shared,
    request: HttpRequest,
    sku: web::Path<String>,
    body: web::Bytes,
) -> Reply {
    let Adjustment { delta } = serde_json::from_slice(&body)?;
    let mut transaction = stores.mysql.begin().await?;
    let receipt = query("INSERT IGNORE INTO lab_orders VALUES (?, ?, ?, 'restock')");
    let receipt = receipt.bind(key(&request)?).bind(&*sku).bind(delta).execute(&mut *transaction);
    let delta = delta * i64::try_from(receipt.await?.rows_affected())?;
    let add = query("UPDATE lab_stock SET on_hand = on_hand + ? WHERE sku = ?");
    add.bind(delta).bind(&*sku).execute(&mut *transaction).await?;
    let on_hand = query_scalar("SELECT on_hand FROM lab_stock WHERE sku = ?");
    let on_hand: i64 = on_hand.bind(&*sku).fetch_one(&mut *transaction).await?;
    transaction.commit().await?;

    let mut script = DEDUCT.key(format!("lab:stock:{sku}"));
    stores.redis::<()>(async |redis| script.arg(-delta).invoke_async(redis).await).await?;
    let figures = [("on_hand", on_hand), ("held", 0), ("confirmed", 0), ("available", on_hand)];
    Ok(HttpResponse::Ok().json(BTreeMap::from(figures)))
}

fn key(request: &HttpRequest) -> Result<&str, Box<dyn std::error::Error>> {
    Ok(request.headers().get("idempotency-key").ok_or("no key")?.to_str()?)
}

#[post("/{id}/confirm")]
async fn confirm(stores: Shared, id: web::Path<String>) -> Reply {
    let mut transaction = stores.mysql.begin().await?;
    let held = query_as(
        "SELECT sku, quantity FROM lab_orders WHERE id = ? AND status = 'held' FOR UPDATE",
    );
    let (sku, quantity): (Vec<u8>, i64) = held.bind(&*id).fetch_one(&mut *transaction).await?;
    query("UPDATE lab_orders SET status = 'confirmed' WHERE id = ?")
        .bind(&*id)
        .execute(&mut *transaction)
        .await?;
    let moved =
        query("UPDATE lab_stock SET held = held - ?, confirmed = confirmed + ? WHERE sku = ?");
    moved.bind(quantity).bind(quantity).bind(&sku).execute(&mut *transaction).await?;
    transaction.commit().await?;
    let lines = [Line { sku: String::from_utf8(sku)?, quantity }];
    Ok(HttpResponse::Ok().json(Order { id: &id, status: "confirmed", lines }))
}

#[get("/{sku}")]
async fn level(stores: Shared, sku: web::Path<String>) -> Reply {
    let available = stores.redis(async |redis| redis.get(format!("lab:stock:{sku}")).await).await?;
    Ok(HttpResponse::Ok().json(Level { sku: &sku, available }))
}

pub async fn keep_draining(stores: &Shared) -> ! {
    loop {
        if let Err(error) = drain(stores).await {
            eprintln!("can't move sales to MySQL: {error}");
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Moves sales from the stream to MySQL, up to 2,000 a transaction.
async fn drain(stores: &Shared) -> anyhow::Result<()> {
    let mut redis = stores.pool.get().await?;
    let batch = StreamReadOptions::default().count(2_000).block(0);
    loop {
        let read: StreamReadReply = redis.xread_options(&[SALES], &["0"], &batch).await?;
        let entries = &read.keys[0].ids;
        // Another instance may have moved some, or Redis may have brought them back.
        if !store(stores, entries).await? {
            for entry in entries.chunks(1) {
                store(stores, entry).await?;
            }
        }
        let ids: Vec<_> = entries.iter().map(|entry| &entry.id).collect();
        redis.xdel::<_, _, ()>(SALES, &ids).await?;
    }
}

/// Stores all of the sales, or none if MySQL has one already.
async fn store(stores: &Shared, sales: &[StreamId]) -> sqlx::Result<bool> {
    let mut sold = BTreeMap::<String, i64>::new();
    let mut orders = QueryBuilder::new("INSERT INTO lab_orders ");
    orders.push_values(sales, |mut row, entry| {
        let [id, sku] = ["id", "sku"].map(|field| entry.get::<String>(field).unwrap_or_default());
        let quantity: i64 = entry.get("quantity").unwrap_or_default();
        *sold.entry(sku.clone()).or_default() += quantity;
        row.push_bind(id).push_bind(sku).push_bind(quantity).push("'fulfilled'");
    });

    let mut transaction = stores.mysql.begin().await?;
    match orders.build().persistent(false).execute(&mut *transaction).await {
        Err(sqlx::Error::Database(error)) if error.is_unique_violation() => return Ok(false),
        inserted => inserted?,
    };
    for (sku, units) in sold {
        let take = query("UPDATE lab_stock SET on_hand = on_hand - ? WHERE sku = ?");
        take.bind(units).bind(sku).execute(&mut *transaction).await?;
    }
    transaction.commit().await.map(|()| true)
}
