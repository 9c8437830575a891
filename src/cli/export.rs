//! `stockade export stock`

use std::io::Write;

use csv::{QuoteStyle, WriterBuilder};

use super::sheet::cell;
use super::with_service;
use crate::config::StoreConfig;

#[derive(clap::Subcommand)]
pub enum What {
    /// Print every level, in a form that `import stock` takes back once `on_hand` is edited
    Stock(Options),
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    stores: StoreConfig,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    with_service(&options.stores, async |service| {
        let mut out = std::io::stdout();
        writeln!(out, "sku,location,on_hand,expected_on_hand,expected_version")?;
        let mut after = None;
        loop {
            let levels = service.stock.levels_after(after.as_ref()).await?;
            let mut page = Vec::new();
            for level in &levels {
                let names =
                    [&level.key.sku, &level.key.location].map(|name| cell::guard(name.as_str()));
                // Where spreadsheets split at semicolons, a bare one could start a formula.
                let style = if names.iter().any(|name| name.contains(';')) {
                    QuoteStyle::Always
                } else {
                    QuoteStyle::Necessary
                };
                let mut row = WriterBuilder::new()
                    .quote_style(style)
                    .buffer_capacity(512)
                    .from_writer(&mut page);
                let on_hand = level.figures.on_hand;
                row.serialize((names, on_hand, on_hand, level.on_hand_version()))?;
            }
            out.write_all(&page)?;
            after = levels.into_iter().next_back().map(|last| last.key);
            if after.is_none() {
                return Ok(());
            }
        }
    })
    .await
}
