//! The result of a search for records.

use steptally_core::record::Record;

use crate::error::StoreError;

/// What a search found, and what it could not read.
#[derive(Debug, Default)]
pub struct Found {
    pub records: Vec<Record>,
    pub problems: Vec<StoreError>,
}
