//! `stockade token`

use anyhow::Context;

use crate::api::mint_token;
use crate::config::TokenConfig;
use crate::limits::HOLD_SECONDS;
use crate::value::{Id, Whole};

#[derive(clap::Args)]
pub struct Options {
    /// The shopper, who becomes the token's `sub`
    user: Id,

    /// How long the token lasts
    #[arg(long, default_value = "3600")]
    seconds: Whole<1, HOLD_SECONDS>,

    #[command(flatten)]
    tokens: TokenConfig,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let secret =
        options.tokens.secret()?.context("STOCKADE_TOKEN_SECRET: it is needed to sign a token")?;
    println!("{}", mint_token(secret, options.user.clone(), options.seconds.get())?);
    Ok(())
}
