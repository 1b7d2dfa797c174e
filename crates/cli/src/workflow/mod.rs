//! A workflow's jobs, rule by rule: `report` and `advise` with `--group-by rule`.

pub mod advise;
pub mod find;
mod nextflow;
mod profile;
pub mod report;
pub mod sized;
mod snakemake;
pub mod text;
mod totals;
