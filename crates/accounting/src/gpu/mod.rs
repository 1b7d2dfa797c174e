//! What a step did with its GPUs, from the readings of a helper process.
//!
//! No memory figure, pace or limit depends on anything here.

mod clients;
mod device;
mod ledger;
mod message;
mod shares;

pub use self::ledger::{GpuLedger, GpuSetup, IdleGpus};
pub use self::message::{
    Client, GpuMessage, GpuOrder, GpuReading, HelperLocks, Owner, REMEMBERED_NS, ToHelper,
};
