//! Where records are kept: an [`Archive`] for good, and a [`Spool`] on the node until then.
//!
//! This crate is internal to steptally and unpublished: its types may change in any release.

mod archive;
mod bucket;
mod error;
mod folder;
mod found;
mod guard;
mod home;
mod interrupted;
mod large_job;
mod layout;
mod limits;
mod merge;
mod open_bucket;
mod reader;
mod record_file;
mod spool;

pub use self::archive::{Archive, Owner};
pub use self::bucket::{JobIdBucket, Pruned};
pub use self::error::{Refusal, StoreError};
pub use self::folder::{new_private_file, own_folder};
pub use self::found::Found;
pub use self::home::home_folder;
pub use self::interrupted::mark_interrupted;
pub use self::layout::file_name;
pub use self::open_bucket::{OpenBucket, Stamp};
pub use self::spool::{JobFolder, JobLongStep, Spool};
