//! Questions put to the Slurm that is installed on this machine.

mod cgroup_parser;
mod command;
mod opinion;
mod running;

pub use self::cgroup_parser::serve_if_asked;
pub use self::command::Reach;
pub use self::opinion::{Installed, Opinion, Opinions, parse_release};
pub use self::running::{accounts, controllers_settings};
