//! What part this machine has in the site, and what it lets the caller read.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use steptally_slurm::conf::{Entry, SlurmConf};

/// Whether the caller is refused a file or a folder, so that it cannot tell what is there.
pub fn is_denied(path: &Path) -> bool {
    // A named pipe must not make us wait.
    let opened = rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty());
    opened.is_err_and(|it| it.kind() == ErrorKind::PermissionDenied)
}

/// Whether a file is a build of our plugin, whatever its name.
pub fn is_our_plugin(path: &Path) -> bool {
    const MOST_BYTES: u64 = 256 << 20;
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|it| it.take(MOST_BYTES).read_to_end(&mut bytes));
    read.is_ok() && String::from_utf8_lossy(&bytes).contains("kill_partitions= and kill_accounts=")
}

pub fn is_controller(slurm: &SlurmConf) -> bool {
    let own = own_name();
    let hosts = ["slurmctldhost", "controlmachine"]
        .into_iter()
        .filter_map(|it| slurm.get(it));
    // An address may follow the name, in brackets.
    hosts
        .flat_map(|it| it.split(['(', ')']))
        .any(|it| is_here(it, &own))
}

pub fn is_node(slurm: &SlurmConf) -> bool {
    own_nodes(slurm).next().is_some()
}

/// The lines of slurm.conf that are about this machine.
pub fn own_nodes(slurm: &SlurmConf) -> impl Iterator<Item = Entry> {
    let own = own_name();
    slurm.nodes().filter(move |node| {
        let lists = [
            node.hosts(),
            node.hosts_in("nodehostname"),
            node.hosts_in("nodeaddr"),
        ];
        lists.iter().flatten().flatten().any(|it| is_here(it, &own))
    })
}

fn own_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default()
}

fn is_here(host: &str, own: &str) -> bool {
    let short = |name: &str| name.trim().split('.').next().map(str::to_owned);
    !host.is_empty()
        && (short(host) == short(own) || host == "localhost" || host.starts_with("127."))
}
