//! Stockade: stock, counters and product detail for a shop, over Redis and MySQL.
//!
//! Each row imports only from the rows below it.
//!
//! | Modules | Job |
//! |---|---|
//! | `cli`, `server`, `api` | Commands and HTTP. Nothing else knows actix |
//! | `service` | All of the below, opened and started together |
//! | `audit`, `live`, `cdc` | What spans the kinds of data; row changes in, invalidations out |
//! | `stock`, `counters`, `catalog` | The three kinds of data. They don't import each other |
//! | `store` | Connections, Redis keys, SQL text, batching. No business rule |
//! | `config`, `limits`, `value`, `findings` | Settings, and the values that all the above share |

mod api;
mod audit;
mod catalog;
mod cdc;
pub mod cli;
mod config;
mod counters;
mod findings;
mod limits;
mod live;
mod server;
mod service;
mod stock;
mod store;
mod value;
