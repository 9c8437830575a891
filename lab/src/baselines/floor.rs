//! The least that an answer after MySQL's commit can cost. Sales share a transaction, which stores
//! their keys and moves the level. Nothing is checked, and nothing else is kept of a sale.

use std::collections::BTreeMap;

use const_hex::encode;
use sqlx::{AssertSqlSafe, Executor, MySqlPool};
use tokio::sync::{mpsc, oneshot};

pub struct Sale {
    pub key: String,
    pub sku: String,
    pub quantity: i64,
    pub committed: oneshot::Sender<()>,
}

pub async fn store(
    mysql: &MySqlPool,
    mut queue: mpsc::UnboundedReceiver<Sale>,
) -> anyhow::Result<()> {
    let (mut connection, mut sales) = (mysql.acquire().await?, Vec::new());
    while queue.recv_many(&mut sales, 2_000).await > 0 {
        let (mut keys, mut sold) = (Vec::new(), BTreeMap::<&str, i64>::new());
        for sale in &sales {
            keys.push(format!("(x'{}')", encode(&sale.key)));
            *sold.entry(&sale.sku).or_default() += sale.quantity;
        }
        keys.sort();
        let mut text = format!("BEGIN; INSERT INTO lab_keys VALUES {};", keys.join(","));
        for (sku, units) in sold {
            let sku = encode(sku);
            text +=
                &format!("UPDATE lab_stock SET on_hand = on_hand - {units} WHERE sku = x'{sku}';");
        }
        connection.execute(AssertSqlSafe(text + "COMMIT")).await?;
        sales.drain(..).for_each(|sale| _ = sale.committed.send(()));
    }
    Ok(())
}
