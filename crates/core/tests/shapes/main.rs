//! Advice and findings for jobs of many shapes, whose right answers are known.

mod assessment;
mod findings;
mod gpus;
mod jobs;
mod replay;
mod requests;
mod restraint;
mod rule_runs;
mod rules;
