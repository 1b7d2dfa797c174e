//! Seeded random histories of a job, against a toy kernel that knows the truth.
//! `PROPTEST_CASES` runs more of them.

mod properties;
mod simulation;
