//! The allowances for a sample's sources being read at different instants.
//!
//! A sample reads the perf counters, then the processes from oldest to youngest, then the cgroup,
//! then the node. It can lose its CPU anywhere in between, and the kernel's own counters lag too.
//!
//! | Module | Allows for |
//! |---|---|
//! | `window` | What the job does while one sample is being read |
//! | `node` | The node's counters, which can be a sample ahead of the processes |
//! | `breakdown` | A cgroup's `memory.stat`, which can be seconds behind its total |
//! | `cgroup_peak` | A cgroup's peak, which can be a sample ahead of the faults that explain it |
//! | `carry` | An amount that shows in one source a sample before it shows in another |

mod breakdown;
mod carry;
mod cgroup_peak;
mod node;
mod window;

pub use self::breakdown::BreakdownLag;
pub use self::carry::Carry;
pub use self::cgroup_peak::NewPeak;
pub use self::node::{NodeDelta, NodeLag};
pub use self::window::{FILL_BYTES_PER_NS, ReadWindow};
