//! The commands that show one job.

pub mod advise;
pub mod explain;
pub mod facts;
mod full_json;
pub mod gpus;
pub mod group;
pub mod group_text;
mod html;
mod plot;
pub mod report;
mod rewrite;
