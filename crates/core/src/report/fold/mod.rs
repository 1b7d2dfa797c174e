//! Reads a large job a node at a time, in memory that grows with its steps plus its nodes.
//!
//! A first pass over the outlines finds the job's runs, and the nodes and steps that the views show
//! in detail. A second adds every record to the totals, and keeps those and a few that stand out.

mod folded;
mod kept;
mod outstanding;
mod passes;
mod scope;
mod source;
mod totals;

pub use self::folded::Folded;
pub(super) use self::passes::{runs, step};
pub use self::source::{Detail, NodeRecords, TooHeavy};
