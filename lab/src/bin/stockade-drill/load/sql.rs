//! A back office that goes around the service, to the two public tables.

use std::rc::Rc;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::SmallRng;
use sqlx::{MySqlPool, query, query_as};

use super::Load;
use super::products::PRODUCTS;
use super::stock::SCARCE;
use crate::history::{Access, Area, Level, ProductCall, Restock, Row, Sku, Span};

const PAUSE: Duration = Duration::from_millis(50);
const UNITS: i32 = 2;

/// A statement that fails may have committed, and is not sent again.
pub async fn write(load: Rc<Load>, mysql: MySqlPool, mut rng: SmallRng) {
    let mut price_minor = 0;
    while !load.stopping.get() {
        tokio::time::sleep(PAUSE).await;
        if rng.random_ratio(1, 2) {
            let span = load.begin(Area::Stock);
            let sku = rng.random_range(0..SCARCE / 2);
            let restock = query("UPDATE stock_levels SET on_hand = on_hand + ? WHERE sku = ?");
            let span = match restock.bind(UNITS).bind(format!("s{sku}")).execute(&mysql).await {
                Ok(_) => Span { done: load.now(), ..span },
                Err(_) => Span { doubted: true, ..span },
            };
            let restock = Restock { span, sku, units: UNITS, in_sql: true };
            load.history.borrow_mut().restocks.push(restock);
        } else {
            let span = load.begin(Area::Products);
            let product = rng.random_range(0..PRODUCTS);
            price_minor += 1;
            let raise = query("UPDATE products SET price_minor = ? WHERE id = ?");
            if raise.bind(price_minor).bind(format!("p{product}")).execute(&mysql).await.is_ok() {
                note(&load, span, product, Access::SqlWrite, Row { version: 0, price_minor });
            }
        }
    }
}

pub async fn read_product(load: &Load, mysql: &MySqlPool, product: usize) -> sqlx::Result<()> {
    let span = load.begin(Area::Products);
    let row = query_as("SELECT version, price_minor FROM products WHERE id = ?");
    let row = row.bind(format!("p{product}")).fetch_one(mysql).await?;
    note(load, span, product, Access::SqlRead, row);
    Ok(())
}

fn note(load: &Load, span: Span, product: usize, by: Access, row: Row) {
    let call = ProductCall { span: Span { done: load.now(), ..span }, product, by, row };
    load.history.borrow_mut().products.push(call);
}

pub async fn level(mysql: &MySqlPool, sku: Sku) -> sqlx::Result<Level> {
    let row = query_as("SELECT on_hand, held, confirmed FROM stock_levels WHERE sku = ?");
    let (on_hand, held, confirmed) = row.bind(format!("s{sku}")).fetch_one(mysql).await?;
    Ok(Level { on_hand, held, confirmed })
}
