//! Plain cache-aside: GET, else SELECT and SETEX; a write updates, then deletes.

use std::sync::LazyLock;

use actix_web::http::header::ContentType;
use actix_web::{HttpResponse, get, put, web};
use redis::AsyncCommands;
use sqlx::{query, query_scalar};

use super::{Recipe, Reply, Shared};

/// A product of 1 kB, as Stockade would send it.
pub static PRODUCT: LazyLock<String> = LazyLock::new(|| {
    let product = serde_json::json!({
        "id": "p-12345", "name": "old", "description": "x".repeat(880), "price_minor": 0,
        "currency": "XXX", "version": 1, "updated_at": "2027-01-01T00:00:00.000Z",
    });
    product.to_string()
});

pub fn routes(config: &mut web::ServiceConfig) {
    config.service(web::scope("/v1/products").service(read).service(write));
}

#[get("/{id}")]
async fn read(stores: Shared, id: web::Path<String>) -> Reply {
    let mut response = HttpResponse::Ok();
    response.content_type(ContentType::json());
    if stores.recipe == Recipe::Empty {
        return Ok(response.body(PRODUCT.as_str()));
    }
    let key = format!("lab:product:{id}");
    let cached: Option<Vec<u8>> = stores.redis(async |redis| redis.get(&key).await).await?;
    if let Some(body) = cached {
        return Ok(response.body(body));
    }
    let body: Vec<u8> = query_scalar("SELECT body FROM lab_products WHERE id = ?")
        .bind(&*id)
        .fetch_one(&stores.mysql)
        .await?;
    stores.redis::<()>(async |redis| redis.set_ex(&key, &body, 300).await).await?;
    Ok(response.body(body))
}

#[put("/{id}")]
async fn write(stores: Shared, id: web::Path<String>, body: web::Bytes) -> Reply {
    query("UPDATE lab_products SET body = ? WHERE id = ?")
        .bind(&*body)
        .bind(&*id)
        .execute(&stores.mysql)
        .await?;
    stores.redis::<()>(async |redis| redis.del(format!("lab:product:{id}")).await).await?;
    Ok(HttpResponse::Ok().content_type(ContentType::json()).body(body))
}
