//! A workflow's jobs, rule by rule: `report` and `advise` with `--group-by rule`.

pub mod advise;
mod config_file;
pub mod find;
mod nextflow;
pub mod report;
pub mod sized;
mod snakemake;
pub mod text;
mod totals;
