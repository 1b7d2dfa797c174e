//! Whose each process on a GPU is.

use std::collections::{HashMap, HashSet};

use steptally_accounting::gpu::{Client, GpuOrder, Owner, REMEMBERED_NS};
use steptally_accounting::observation::ProcessId;
use steptally_core::name::Name;
use steptally_core::units::MIB;
use steptally_linux::procfs::process::{Stat, Unread};
use steptally_linux::procfs::{Reader, values};

use crate::source::RawClient;

const MOST_ANCESTORS: usize = 256;
/// It does its clients' work, and stands in no one's way. The kernel cuts its name short.
const MPS_SERVER: &[u8] = b"nvidia-cuda-mps";
/// Less than any program that computes holds. A display server keeps so little on every GPU.
const SLIGHT_BYTES: u64 = 64 * MIB;

struct Known {
    id: ProcessId,
    name: Name,
    /// Itself, and its ancestors when it was first seen.
    lineage: Vec<u32>,
    owner: Owner,
    seen_ns: u64,
}

pub struct Owners {
    reader: Reader,
    job_id: Option<u64>,
    uid: u32,
    /// Whether a process outside any job may be this job's, as after an ssh or a `docker run`.
    may_have_outsiders: bool,
    /// When the step began. An older process of another user's is not one that it has started.
    started_ticks: u64,
    members: HashSet<u32>,
    known: HashMap<u32, Known>,
}

impl Owners {
    pub fn new(mut reader: Reader, order: &GpuOrder, own_pid: u32) -> Self {
        Self {
            started_ticks: Stat::of(own_pid, &mut reader).map_or(0, |it| it.start_ticks),
            reader,
            job_id: order.job_id,
            uid: order.uid,
            may_have_outsiders: order.allocation.as_ref().is_some_and(|it| !it.is_shared),
            members: HashSet::new(),
            known: HashMap::new(),
        }
    }

    pub fn set_members(&mut self, pids: Vec<u32>) {
        self.members = pids.into_iter().collect();
    }

    pub fn clients(&mut self, raw: &[RawClient], now_ns: u64) -> Vec<Client> {
        self.known
            .retain(|_, it| it.seen_ns + REMEMBERED_NS > now_ns);
        let mut clients = Vec::from_iter(raw.iter().filter_map(|it| self.client(it, now_ns)));
        // In a container, some drivers list processes by our pids and their use by the host's.
        let is_working = |share: Option<f64>| share > Some(0.0);
        if raw.iter().any(|it| is_working(it.utilization))
            && !clients.iter().any(|it| is_working(it.utilization))
        {
            clients.iter_mut().for_each(|it| it.utilization = None);
        }
        clients
    }

    fn client(&mut self, raw: &RawClient, now_ns: u64) -> Option<Client> {
        let is_live = self.refresh(raw.pid, now_ns);
        let unknown = Client {
            process: None,
            owner: Owner::Unknown,
            is_live: raw.is_listed,
            utilization: raw.utilization,
            memory_bytes: raw.memory_bytes,
        };
        // One that came and went between two readings left only its work, which the device has too.
        let Some(known) = self.known.get_mut(&raw.pid) else {
            return raw.is_listed.then_some(unknown);
        };
        known.seen_ns = now_ns;
        if is_live && known.lineage.iter().any(|it| self.members.contains(it)) {
            known.owner = Owner::Step;
        }
        let is_slight =
            known.owner == Owner::Other && raw.memory_bytes.is_some_and(|it| it < SLIGHT_BYTES);
        let is_bystander = is_slight || known.name.as_bytes() == MPS_SERVER;
        (!is_bystander || raw.utilization > Some(0.0)).then_some(Client {
            process: (known.owner == Owner::Step).then_some((known.id, known.name)),
            owner: known.owner,
            is_live: is_live && raw.is_listed,
            ..unknown
        })
    }

    /// Returns whether the process is live.
    fn refresh(&mut self, pid: u32, now_ns: u64) -> bool {
        let stat = match Stat::of(pid, &mut self.reader) {
            Ok(stat) => stat,
            Err(unread) => return unread == Unread::InExec,
        };
        match self.known.get_mut(&pid).filter(|it| it.id == stat.id(pid)) {
            Some(known) => known.name = stat.name,
            None => {
                let lineage = self.lineage(pid, &stat);
                let known = Known {
                    id: stat.id(pid),
                    name: stat.name,
                    owner: self.owner(&lineage, stat.start_ticks),
                    lineage: lineage.into_iter().map(|it| it.0).collect(),
                    seen_ns: now_ns,
                };
                self.known.insert(pid, known);
            }
        }
        !stat.is_zombie || stat.threads > 1
    }

    fn lineage(&mut self, pid: u32, stat: &Stat) -> Vec<(u32, Name)> {
        let (mut lineage, mut parent) = (vec![(pid, stat.name)], stat.parent_pid);
        while lineage.len() < MOST_ANCESTORS
            && let Ok(stat) = Stat::of(parent, &mut self.reader)
        {
            lineage.push((std::mem::replace(&mut parent, stat.parent_pid), stat.name));
        }
        lineage
    }

    fn owner(&mut self, lineage: &[(u32, Name)], start_ticks: u64) -> Owner {
        if lineage.iter().any(|it| self.members.contains(&it.0)) {
            return Owner::Step;
        }
        let pid = lineage[0].0;
        let is_users = self.runs_as(pid, self.uid);
        // Users can give a process any title, and a cgroup any name, but only as themselves.
        let daemon = lineage.iter().rfind(|it| it.1.as_bytes() == b"slurmstepd");
        let titled = (daemon.filter(|it| self.runs_as(it.0, 0)))
            .and_then(|it| self.number_after(it.0, "cmdline", "slurmstepd: ["));
        match titled.or_else(|| self.number_after(pid, "cgroup", "/job_")) {
            Some(id) if Some(id) != self.job_id => Owner::Other,
            Some(_) if titled.is_some() || is_users => Owner::Job,
            _ if self.may_have_outsiders && (is_users || start_ticks > self.started_ticks) => {
                Owner::Unknown
            }
            _ => Owner::Other,
        }
    }

    fn runs_as(&mut self, pid: u32, uid: u32) -> bool {
        let status = self.reader.read_process(pid, "status").unwrap_or_default();
        values(status, ["Uid"]) == [Some(uid.into())]
    }

    /// slurmstepd's title is as in `slurmstepd: [7.batch]`.
    fn number_after(&mut self, pid: u32, file: &str, mark: &str) -> Option<u64> {
        let text = String::from_utf8_lossy(self.reader.read_process(pid, file).ok()?);
        let mut digits = text
            .split_once(mark)?
            .1
            .split(|it: char| !it.is_ascii_digit());
        digits.next()?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use steptally_core::gpu_allocation::GpuAllocation;
    use steptally_linux::root::Root;

    use super::*;

    #[test]
    fn a_process_belongs_to_its_ancestor_its_slurmstepd_or_its_cgroup() {
        let folder = tempfile::tempdir().unwrap();
        let add = |pid: u32, parent: u32, name: &str, uid: u32, [title, cgroup]: [&str; 2]| {
            let path = folder.path().join(format!("proc/{pid}"));
            fs::create_dir_all(&path).unwrap();
            // Those from pid 40 on are younger than the step.
            let start_ticks = 1 + pid / 40;
            let stat = format!(
                "{pid} ({name}) S {parent}{} {start_ticks}{}",
                " 1".repeat(17),
                " 1".repeat(30)
            );
            let status = format!("Uid:\t{uid}\t{uid}");
            let files = [
                ("stat", &*stat),
                ("statm", "9 9 1 1 0 9 0"),
                ("status", &status),
                ("cmdline", title),
                ("cgroup", cgroup),
            ];
            files
                .iter()
                .for_each(|(name, text)| fs::write(path.join(name), text).unwrap());
        };
        add(10, 1, "slurmstepd", 0, ["slurmstepd: [7.0]", ""]);
        add(11, 10, "bash", 5, ["", ""]);
        add(12, 11, "child", 5, ["", ""]);
        add(13, 10, "sibling", 5, ["", ""]);
        add(20, 1, "slurmstepd", 0, ["slurmstepd: [70.batch]", ""]);
        add(21, 20, "slurmstepd", 5, ["slurmstepd: [7.0]", ""]);
        add(
            30,
            1,
            "adopted",
            5,
            ["", "0::/slurm/job_7/step_extern/user"],
        );
        add(31, 1, "by ssh", 5, ["", "0::/user.slice"]);
        add(32, 1, "stranger", 6, ["", ""]);
        add(
            33,
            1,
            "slurmstepd",
            6,
            ["slurmstepd: [7.0]", "0::/user.slice/job_7"],
        );
        add(
            40,
            1,
            "in docker",
            0,
            ["", "0::/system.slice/docker-1.scope"],
        );
        let order = GpuOrder {
            allocation: Some(GpuAllocation::default()),
            job_id: Some(7),
            uid: 5,
            locks: None,
        };
        let mut owners = Owners::new(Reader::new(Root::folder(folder.path())), &order, 10);
        owners.set_members(vec![11]);
        let mut of = |pid| {
            let listed = RawClient {
                pid,
                is_listed: true,
                ..RawClient::default()
            };
            let client = owners.clients(&[listed], 0)[0];
            (client.owner, client.is_live)
        };
        use Owner::*;
        let found = [12, 13, 21, 30, 31, 32, 33, 40, 99].map(|pid| of(pid).0);
        assert_eq!(
            found,
            [
                Step, Job, Other, Job, Unknown, Other, Other, Unknown, Unknown
            ]
        );
        fs::remove_dir_all(folder.path().join("proc/12")).unwrap();
        assert_eq!(of(12), (Step, false));
    }
}
