//! The usual recipes, behind Stockade's routes and on its libraries. They check no key and keep no
//! metrics, which is in their favour.

mod counters;
mod floor;
pub mod products;
mod stock;

use actix_web::{App, HttpServer, web};
use deadpool_redis::{Manager, Pool};
use parking_lot::RwLock;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, IntoConnectionInfo};
use sqlx::MySqlPool;
use sqlx::mysql::MySqlPoolOptions;
use tokio::sync::mpsc;

/// As many as Stockade has.
const CONNECTIONS: u32 = 32;

pub const SCHEMA: &str = "
    CREATE TABLE lab_stock (
        sku VARBINARY(128) PRIMARY KEY,
        on_hand BIGINT NOT NULL, held BIGINT NOT NULL DEFAULT 0, confirmed BIGINT NOT NULL DEFAULT 0
    );
    CREATE TABLE lab_orders (
        id VARBINARY(128) PRIMARY KEY,
        sku VARBINARY(128) NOT NULL, quantity BIGINT NOT NULL, status VARCHAR(16) NOT NULL
    );
    CREATE TABLE lab_keys (id VARBINARY(128) PRIMARY KEY);
    CREATE TABLE lab_products (id VARBINARY(128) PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE lab_likes (item VARBINARY(128), user VARBINARY(128), PRIMARY KEY (item, user));
    CREATE TABLE lab_like_counts (item VARBINARY(128) PRIMARY KEY, count BIGINT NOT NULL)";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Recipe {
    /// A pooled Redis connection a request; a write is then one MySQL transaction
    Pooled,
    /// One multiplexed Redis connection; a write is answered before MySQL has it
    Multiplexed,
    /// No Redis and no checks; only a sale's key is stored, in a shared transaction
    Floor,
    /// JSON in and out, and no store
    Empty,
}

#[derive(clap::Args)]
pub struct Options {
    recipe: Recipe,
    #[arg(long, env = "STOCKADE_DATABASE_URL")]
    database_url: String,
    #[arg(long, env = "STOCKADE_REDIS_URL")]
    redis_url: String,
    #[arg(long, env = "STOCKADE_LISTEN")]
    listen: String,
}

struct Stores {
    recipe: Recipe,
    mysql: MySqlPool,
    pool: Pool,
    multiplexed: RwLock<MultiplexedConnection>,
    sales: mpsc::UnboundedSender<floor::Sale>,
}

type Shared = web::Data<Stores>;
type Reply = Result<actix_web::HttpResponse, Box<dyn std::error::Error>>;

impl Stores {
    /// Runs Redis commands on the kind of connection that the recipe uses.
    async fn redis<T>(
        &self,
        commands: impl AsyncFnOnce(&mut MultiplexedConnection) -> redis::RedisResult<T>,
    ) -> anyhow::Result<T> {
        if self.recipe == Recipe::Pooled {
            return Ok(commands(&mut *self.pool.get().await?).await?);
        }
        let mut connection = self.multiplexed.read().clone();
        let result = commands(&mut connection).await;
        if result.as_ref().is_err_and(redis::RedisError::is_unrecoverable_error) {
            let connection = deadpool_redis::Connection::take(self.pool.get().await?);
            *self.multiplexed.write() = connection;
        }
        Ok(result?)
    }
}

pub async fn serve(options: Options) -> anyhow::Result<()> {
    let address = options.redis_url.into_connection_info()?;
    let address = address.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let patient = AsyncConnectionConfig::new().set_response_timeout(None);
    let pool = Pool::builder(Manager::new_with_config(address, patient)?)
        .max_size(CONNECTIONS as usize)
        .build()?;
    let mysql = MySqlPoolOptions::new().max_connections(CONNECTIONS).test_before_acquire(false);
    let (sales, queue) = mpsc::unbounded_channel();
    let stores = web::Data::new(Stores {
        recipe: options.recipe,
        mysql: mysql.connect(&options.database_url).await?,
        multiplexed: deadpool_redis::Connection::take(pool.get().await?).into(),
        pool,
        sales,
    });

    let drain = stores.clone();
    let app = move || {
        App::new()
            .app_data(stores.clone())
            .configure(stock::routes)
            .configure(counters::routes)
            .configure(products::routes)
    };
    let server = HttpServer::new(app).backlog(4096).tcp_nodelay(true).bind(options.listen)?;
    eprintln!("{}", serde_json::json!({"message": "listening", "address": server.addrs()[0]}));
    tokio::select! {
        stopped = server.run() => Ok(stopped?),
        never = stock::keep_draining(&drain), if options.recipe == Recipe::Multiplexed => never,
        failed = floor::store(&drain.mysql, queue), if options.recipe == Recipe::Floor => failed,
    }
}
