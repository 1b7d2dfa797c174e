//! Slurm's name for this node, which need not be its host's.

use steptally_linux::procfs::node::host_name;

use super::release::Release;
use super::symbol::host_symbol;
use super::xmalloc::{Block, word_at};

/// Where `slurmd_conf_t` has `node_name`, in every 20.11 and 21.08.
const NODE_NAME_OFFSET: usize = 168;

/// For slurmstepd, whose own environment has the name only from 22.05.
pub fn node_name() -> String {
    let name = match Release::running() < Release::new(22, 5) {
        true => from_slurmd_conf(),
        false => std::env::var("SLURMD_NODENAME").ok(),
    };
    name.unwrap_or_else(host_name)
}

fn from_slurmd_conf() -> Option<String> {
    // SAFETY: only the symbol's address is taken.
    let variable = unsafe { host_symbol::<*const u8>(c"conf") }?;
    Block::at(word_at(variable as usize)?)?.text(NODE_NAME_OFFSET)?
}
