//! The plugin: Slurm's entry points and a step's life cycle. The sampler crate does the measuring.
//!
//! One file serves as the SPANK plugin ([`hooks`]), the task plugin ([`task_role`]) and the
//! jobacct_gather plugin ([`gather_role`]), and offers other plugins a C API ([`api`]).

mod allocation_record;
mod api;
mod boundary;
mod client;
mod gather_role;
mod hooks;
mod option_hooks;
mod sacct_sum;
mod salloc;
mod slurm;
mod step;
mod summary_choice;
mod task_role;
mod test_panics;
mod user_options;
