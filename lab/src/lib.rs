//! What Stockade is measured against, and the measuring. None of this is in the service.

pub mod baselines;
pub mod harness;
