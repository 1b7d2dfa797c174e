//! The DRM files that one user's processes have open. All of a node's cards share one search.

use std::collections::BTreeMap;
use std::fs;

use steptally_linux::clock::thread_cpu_ns;
use steptally_linux::procfs::{numbered_entries, values};
use steptally_linux::root::Root;

use super::fdinfo::FileInfo;

/// A search goes through every descriptor of the user's, so it may take this part of the time.
const GAPS_IN_COST: u64 = 200;

pub struct OpenFiles {
    root: Root,
    uid: u32,
    /// Pids and descriptors, lowest first.
    places: Vec<(u32, u32)>,
    search_due_ns: u64,
    read: Option<(u64, Vec<(u32, FileInfo)>)>,
}

impl OpenFiles {
    pub fn new(root: Root, uid: u32) -> Self {
        Self {
            root,
            uid,
            places: Vec::new(),
            search_due_ns: 0,
            read: None,
        }
    }

    /// Each file once, with the lowest pid that has it: a fork has its parent's files too.
    pub fn at(&mut self, now_ns: u64) -> &[(u32, FileInfo)] {
        if self.read.as_ref().is_none_or(|it| it.0 != now_ns) {
            if now_ns >= self.search_due_ns {
                let began_ns = thread_cpu_ns();
                self.places = self.search();
                self.search_due_ns = now_ns + (thread_cpu_ns() - began_ns) * GAPS_IN_COST;
            }
            let mut files = BTreeMap::new();
            for &(pid, fd) in &self.places {
                let text = fs::read_to_string(self.root.process(pid, format_args!("fdinfo/{fd}")));
                if let Some(info) = text.ok().and_then(|it| FileInfo::parse(&it)) {
                    files
                        .entry((info.pci_address.clone(), info.client_id))
                        .or_insert((pid, info));
                }
            }
            self.read = Some((now_ns, files.into_values().collect()));
        }
        self.read.as_ref().map_or(&[], |it| &it.1)
    }

    fn search(&self) -> Vec<(u32, u32)> {
        let is_users = |pid: &u32| {
            let status = fs::read(self.root.process(*pid, "status")).unwrap_or_default();
            values(&status, ["Uid"]) == [Some(self.uid.into())]
        };
        let mut places = Vec::new();
        for pid in numbered_entries(self.root.proc("")).filter(is_users) {
            let folder = self.root.process(pid, "fd");
            let is_drm = |fd: &u32| {
                fs::read_link(folder.join(fd.to_string()))
                    .is_ok_and(|it| it.starts_with("/dev/dri"))
            };
            places.extend(numbered_entries(&folder).filter(is_drm).map(|fd| (pid, fd)));
        }
        places.sort_unstable();
        places
    }
}
