//! Why a step has no memory cgroup to be measured by. Records and `doctor` quote these.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("no cgroup hierarchy with the memory controller is mounted")]
    NoHierarchy,
    #[error("the memory controller shares its hierarchy with others ({0})")]
    SharedHierarchy(String),
    #[error("{} has memory.use_hierarchy=0, so its limits would not hold below it", .0.display())]
    NotHierarchical(PathBuf),
    #[error(
        "{} holds processes, and cgroup v2 gives no memory controller to a cgroup below it",
        .0.display()
    )]
    NotDelegated(PathBuf),
    #[error("cannot make a cgroup in {}: {}", .0.display(), .1)]
    CannotMake(PathBuf, io::Error),
    #[error("cannot move a task into {}: {}", .0.display(), .1)]
    CannotMove(PathBuf, io::Error),
    #[error("a task had started or ended before it could be moved into the cgroup")]
    NotHeld,
    #[error("cannot read memory.stat in {}", .0.display())]
    Unreadable(PathBuf),
    #[error("the cgroup that steptally was started in holds other processes")]
    Strangers,
    #[error("the cgroup that steptally was started in is charged for older memory")]
    OlderMemory,
    #[error("process {0} was moved out of the cgroup")]
    MovedOut(u32),
}
