//! What must hold in every history, and the histories in which it is known not to.

mod bounds;
mod exclusions;
mod kills;
mod known_faults;
mod runner;
mod usage;
