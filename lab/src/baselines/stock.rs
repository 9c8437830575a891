//! Stock: a Lua script, then MySQL either in the request or behind it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use actix_web::{HttpRequest, HttpResponse, get, post, web};
use redis::streams::{StreamMaxlen, StreamReadOptions, StreamReadReply};
use redis::{AsyncCommands, Script};
use serde::{Deserialize, Serialize};
use sqlx::{QueryBuilder, query, query_as};

use super::{Recipe, Reply, Shared};

static DEDUCT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../../lua/deduct.lua")));
const SALES: &str = "lab:sales";

pub fn routes(config: &mut web::ServiceConfig) {
    config.service(web::scope("/v1/stock").service(deduct).service(level));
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
    let id = request.headers().get("idempotency-key").ok_or("no key")?.to_str()?;
    let sold_out =
        || Ok(HttpResponse::Conflict().json(BTreeMap::from([("code", "insufficient_stock")])));

    if stores.recipe != Recipe::Empty {
        let mut script = DEDUCT.key(format!("lab:stock:{}", line.sku));
        script.arg(line.quantity);
        if stores.recipe == Recipe::Multiplexed {
            script.key(SALES).arg(id).arg(&line.sku);
        }
        if !stores.redis(async |redis| script.invoke_async::<bool>(redis).await).await? {
            return sold_out();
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

/// Moves sales from the stream to MySQL, up to 2,000 a transaction.
pub async fn drain(stores: &Shared) -> anyhow::Result<()> {
    let mut redis = stores.pool.get().await?;
    redis.xtrim::<_, ()>(SALES, StreamMaxlen::Equals(0)).await?;
    let batch = StreamReadOptions::default().count(2_000).block(0);
    loop {
        let read: StreamReadReply = redis.xread_options(&[SALES], &["0"], &batch).await?;
        let entries = &read.keys[0].ids;
        let mut sold = BTreeMap::<String, i64>::new();
        let mut orders = QueryBuilder::new("INSERT INTO lab_orders ");
        orders.push_values(entries, |mut row, entry| {
            let [id, sku] =
                ["id", "sku"].map(|field| entry.get::<String>(field).unwrap_or_default());
            let quantity: i64 = entry.get("quantity").unwrap_or_default();
            *sold.entry(sku.clone()).or_default() += quantity;
            row.push_bind(id).push_bind(sku).push_bind(quantity).push("'fulfilled'");
        });

        let mut transaction = stores.mysql.begin().await?;
        orders.build().persistent(false).execute(&mut *transaction).await?;
        for (sku, units) in sold {
            let take = query("UPDATE lab_stock SET on_hand = on_hand - ? WHERE sku = ?");
            take.bind(units).bind(sku).execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        let ids: Vec<_> = entries.iter().map(|entry| &entry.id).collect();
        redis.xdel::<_, _, ()>(SALES, &ids).await?;
    }
}
