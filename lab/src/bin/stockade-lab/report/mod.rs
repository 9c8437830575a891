//! The results, for a terminal and for a browser.

mod markdown;
mod page;

pub use self::markdown::Markdown;
pub use self::page::Page;
