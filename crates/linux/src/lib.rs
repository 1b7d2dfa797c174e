//! Reads what Linux knows about a step, and sends signals. It decides nothing.
//!
//! This crate is internal to steptally and is not published: any release may change it.
//!
//! Every file is found through a [`root::Root`], so a test can put a folder in the kernel's place.
//! Each source has its own collector, whose result is absent where the kernel does not tell:
//!
//! | Source | Collector |
//! |---|---|
//! | The step's processes | [`processes::ProcessCollector`], with [`gauges`] |
//! | Page tables and shared memory | [`scan::BackgroundScanner`] |
//! | Threads, files and heaps | [`detail::scan`] |
//! | Page frames, for a count | [`pages::ProcPages`] |
//! | The memory cgroup | [`cgroup::MemoryFiles`] |
//! | The node | [`procfs::node::Vmstat`] |
//! | The kernel's log | [`kmsg::logged_kills`] |
//! | perf events | [`counter::Counters`] |
//! | Children that the host has waited for | [`children::ReapedChildren`] |
//!
//! `unsafe` is in [`sys`] and `worker::unlisted` alone.

#![deny(unsafe_code)]

pub mod cgroup;
pub mod children;
pub mod clock;
pub mod constraints;
pub mod counter;
pub mod detached;
pub mod detail;
pub mod gauges;
pub mod hold;
pub mod kmsg;
pub mod mark;
pub mod pages;
pub mod processes;
pub mod procfs;
pub mod query;
pub mod root;
pub mod scan;
pub mod siblings;
pub mod signal;
#[allow(unsafe_code)]
pub mod sys;
pub mod waker;
pub mod worker;
