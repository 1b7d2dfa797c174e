//! What a step waits for, and what it needs beside memory in use. Only advice and findings use it.

mod files;
mod reads;
mod scan;
mod single_pass;
mod state;
mod threads;

pub use self::scan::{
    DetailScan, FileId, HeapSetting, MappedFile, OpenFile, OpenFiles, Pressure, ProcessDetail,
    ThreadTimes,
};
pub use self::state::Details;
