//! All that touches Slurm itself.

mod allocation;
pub mod client_options;
pub mod controller;
mod handle;
mod job_info;
// Its rows line up as a table.
#[rustfmt::skip]
mod job_layout;
pub mod job_view;
pub mod jobacct;
pub mod logging;
pub mod node_name;
pub mod release;
mod step_id;
mod step_output;
pub mod stock_gatherer;
pub mod suspension;
pub mod symbol;
mod xmalloc;

pub use self::handle::{Context, Spank, limits_from_mib};

#[allow(dead_code, non_camel_case_types, non_upper_case_globals)]
pub mod bindings {
    include!(concat!(env!("OUT_DIR"), "/slurm.rs"));
}
