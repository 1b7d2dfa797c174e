//! The error of every operation on the store.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
#[error("{}: {source}", path.display())]
pub struct StoreError {
    pub path: PathBuf,
    pub source: io::Error,
}
