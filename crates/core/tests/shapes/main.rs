//! Advice and findings for jobs of many shapes, whose right answers are known.

mod findings;
mod jobs;
mod requests;
mod restraint;
mod rules;
