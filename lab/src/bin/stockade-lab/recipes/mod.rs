//! The usual recipes, each as a small server behind Stockade's routes. So one script can run a race
//! against any of them, and a crash is a real SIGKILL.

mod binlog;
mod likes;
mod products;
mod queue;
mod stock;

use std::time::SystemTime;

use actix_web::{App, HttpServer, web};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, RedisResult};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::MySqlPool;

pub use self::products::{DELETE_DELAY, GAVE_UP};

pub const SCHEMA: &str = include_str!("schema.sql");

#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::IntoStaticStr)]
pub enum Recipe {
    DeleteThenWrite,
    WriteThenDelete,
    UpdateOnWrite,
    DoubleDelete,
    QueuedDelete,
    Binlog,
    VersionScript,
    VersionScriptAndDelete,
    ReadThenWrite,
    BareLua,
    LuaAndQueue,
    TakeThenAdd,
    AddThenSubtract,
    CopyTotal,
}

#[derive(clap::Args)]
pub struct Options {
    recipe: Recipe,
    #[arg(long, env = "STOCKADE_DATABASE_URL")]
    database_url: String,
    #[arg(long, env = "STOCKADE_REDIS_URL")]
    redis_url: String,
    /// A link of the queue's own, as to a broker, which stays up when the cache's is cut
    #[arg(long, env = "LAB_QUEUE_URL")]
    queue_url: String,
    /// Also run the recipe's consumer or flush
    #[arg(long, env = "LAB_BACKGROUND")]
    background: bool,
}

struct Stores {
    recipe: Recipe,
    mysql: MySqlPool,
    redis: Link,
    queue: Link,
}

/// Connects for each use, so that it works again as soon as a fault is over.
struct Link(Client);

impl Link {
    async fn open(&self) -> RedisResult<MultiplexedConnection> {
        let patient =
            AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
        self.0.get_multiplexed_async_connection_with_config(&patient).await
    }
}

type Shared = web::Data<Stores>;
type Reply = Result<actix_web::HttpResponse, Box<dyn std::error::Error>>;

pub async fn serve(options: Options) -> anyhow::Result<()> {
    let stores = web::Data::new(Stores {
        recipe: options.recipe,
        mysql: MySqlPool::connect(&options.database_url).await?,
        redis: Link(Client::open(options.redis_url)?),
        queue: Link(Client::open(options.queue_url)?),
    });
    // Before anyone can write, so that no change precedes the reader's position.
    let follows_binlog = options.background && options.recipe == Recipe::Binlog;
    let binlog =
        if follows_binlog { Some(binlog::open(&options.database_url).await?) } else { None };

    let shared = stores.clone();
    let app = move || {
        App::new()
            .app_data(shared.clone())
            .service((products::read, products::write))
            .service((stock::create, stock::deduct))
            .service((likes::like, likes::count))
    };
    let server = HttpServer::new(app).workers(1).disable_signals().bind("127.0.0.1:0")?;
    eprintln!("{}", json!({"message": "listening", "address": server.addrs()[0]}));

    let background = async {
        match (options.recipe, binlog) {
            (_, Some(binlog)) => binlog.follow(&stores).await,
            (Recipe::QueuedDelete, _) => products::consume(&stores).await,
            (Recipe::LuaAndQueue, _) => stock::consume(&stores).await,
            (Recipe::TakeThenAdd | Recipe::AddThenSubtract | Recipe::CopyTotal, _) => {
                likes::keep_flushing(&stores).await
            }
            _ => std::future::pending().await,
        }
    };
    tokio::select! {
        stopped = server.run() => Ok(stopped?),
        failed = background, if options.background => failed,
    }
}

/// A line of a recipe's log, for the timeline.
#[derive(Deserialize, Serialize)]
pub struct Note {
    pub time: SystemTime,
    pub text: String,
}

fn note(text: impl Into<String>) {
    eprintln!("{}", json!(Note { time: SystemTime::now(), text: text.into() }));
}
