//! Row changes in, invalidations out: from MySQL's binlog, or from Debezium or Canal over HTTP.

mod binlog;
mod dispatch;
mod events;
pub mod intake;
mod progress;
mod settle;
mod source;

pub use self::binlog::Binlog;
pub use self::settle::Settler;
pub use self::source::Source;
use crate::value::Id;

/// The most products that are invalidated by name for one transaction. Past it, dropping
/// everything is quicker, and needs no memory.
const NAMED_PRODUCTS: usize = 5_000;

/// What has changed in `products`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Change {
    /// Without `everything`, the products to invalidate.
    ids: Vec<Id>,
    everything: bool,
    /// A changed row from each transaction: once it can be locked, the transaction can be seen.
    witnesses: Vec<Id>,
    /// For a statement whose rows aren't known, every row has to serve.
    any_row: bool,
}

impl Change {
    /// By a statement whose lock readers wait for, so that it needs no witness.
    fn everything() -> Self {
        Self { everything: true, ..Self::default() }
    }

    fn unknown_rows() -> Self {
        Self { any_row: true, ..Self::everything() }
    }

    fn merged(changes: &[Self]) -> Self {
        let mut all = Self::default();
        changes.iter().for_each(|change| all.merge(change));
        all
    }

    fn is_empty(&self) -> bool {
        self.ids.is_empty() && !self.everything
    }

    fn products(&self) -> Option<&[Id]> {
        (!self.everything).then_some(&self.ids)
    }

    fn merge(&mut self, other: &Self) {
        self.ids.extend_from_slice(&other.ids);
        self.witnesses.extend_from_slice(&other.witnesses);
        self.any_row |= other.any_row;
        self.everything |= other.everything || self.ids.len() > NAMED_PRODUCTS;
        if self.everything {
            self.ids.clear();
        }
    }
}
