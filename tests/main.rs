//! The real binary, over real HTTP, on real Redis and MySQL. Run these with `./dev test`.

mod support;

mod api_conventions;
mod api_document;
mod batches;
mod binlog;
mod browser;
mod cdc_intake;
mod counter_faults;
mod counters;
mod events;
mod frontends;
mod import_export;
mod live;
mod mysql_failover;
mod process;
mod product_races;
mod products;
mod readme;
mod redis_topologies;
mod retention;
mod sale_rules;
mod stock_faults;
mod stock_levels;
mod stock_locks;
mod stock_races;
mod stock_reservations;
mod stock_retail;
mod stock_steps;
mod store_accounts;
