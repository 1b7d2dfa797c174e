//! A node in a temporary folder, and a step that is sampled on it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use steptally_accounting::observation::{ProcessId, Reading, Sample, TaskId};
use steptally_core::units::SECOND_NS;
use steptally_linux::processes::{Orphans, PidCursor, ProcessCollector};
use steptally_linux::procfs::Reader;
use steptally_linux::root::Root;

/// The program that measures, such as slurmstepd.
pub const HOST: u32 = 50;
/// The first process of task 0, a child of the host.
pub const TASK: u32 = 100;
pub const USER: u32 = 1000;
pub const PID_MAX: u32 = 32768;

#[derive(Debug, Clone, Copy)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub group: u32,
    pub name: &'static [u8],
    pub state: char,
    pub uid: u32,
    pub forked: bool,
    pub start_ticks: u64,
    /// A process is read again only after this has changed.
    pub cpu_ticks: u64,
    pub major_faults: u64,
    pub children_faults: u64,
    pub threads: u64,
    /// 0 is what the kernel prints for a stack that it hides.
    pub stack: u64,
    /// `None` for a thread that has exited, and so has no address space.
    pub anon_kib: Option<u64>,
    pub file_kib: u64,
    pub lock_limit: Option<u64>,
}

impl Process {
    /// A process that has run a program of its own.
    pub fn new(pid: u32, parent: u32) -> Self {
        Self {
            pid,
            parent,
            group: pid,
            name: b"program",
            state: 'S',
            uid: USER,
            forked: false,
            start_ticks: 7,
            cpu_ticks: 1,
            major_faults: 0,
            children_faults: 0,
            threads: 1,
            stack: 0x7000_0000 + u64::from(pid),
            anon_kib: Some(1024),
            file_kib: 512,
            lock_limit: None,
        }
    }

    /// Fork copies no mappings of files.
    pub fn fork(self, pid: u32) -> Self {
        Self {
            pid,
            parent: self.pid,
            forked: true,
            file_kib: 0,
            ..self
        }
    }

    pub fn after_running(self) -> Self {
        Self {
            cpu_ticks: self.cpu_ticks + 1,
            ..self
        }
    }

    pub fn id(&self) -> ProcessId {
        ProcessId {
            pid: self.pid,
            start_ticks: self.start_ticks,
        }
    }

    fn resident_pages(&self) -> u64 {
        let kib = self.anon_kib.map_or(0, |it| it + self.file_kib);
        kib * 1024 / page_bytes()
    }

    fn stat(&self) -> Vec<u8> {
        // The indices are the field numbers of proc(5).
        let mut field = [0; 53];
        field[4] = self.parent.into();
        field[5] = self.group.into();
        field[9] = if self.forked { 0x40 } else { 0 };
        field[11] = self.children_faults;
        field[12] = self.major_faults;
        field[14] = self.cpu_ticks;
        field[20] = self.threads;
        field[22] = self.start_ticks;
        field[23] = self.anon_kib.map_or(0, |_| 1 << 30);
        field[24] = self.resident_pages();
        field[28] = self.anon_kib.map_or(0, |_| self.stack);
        let numbers: Vec<String> = field[4..].iter().map(u64::to_string).collect();
        let (head, tail) = (
            format!("{} (", self.pid),
            format!(") {} {}\n", self.state, numbers.join(" ")),
        );
        [head.as_bytes(), self.name, tail.as_bytes()].concat()
    }

    fn statm(&self) -> String {
        match self.resident_pages() {
            0 => "0 0 0 0 0 0 0\n".into(),
            pages => format!("262144 {pages} 0 5 0 89 0\n"),
        }
    }

    fn status(&self) -> Vec<u8> {
        let lines: Vec<&[u8]> = self.name.split(|byte| *byte == b'\n').collect();
        let name = lines.join(&b"\\n"[..]);
        let memory = self.anon_kib.map_or(String::new(), |anon| {
            format!(
                "VmHWM:\t9000 kB\nRssAnon:\t{anon} kB\nRssFile:\t{} kB\nRssShmem:\t0 kB\n\
                 VmPTE:\t48 kB\nVmSwap:\t0 kB\nHugetlbPages:\t0 kB\n",
                self.file_kib
            )
        });
        let rest = format!("\nUid:\t{0}\t{0}\t{0}\t{0}\n{memory}", self.uid);
        [b"Name:\t", &name[..], rest.as_bytes()].concat()
    }
}

pub fn page_bytes() -> u64 {
    rustix::param::page_size() as u64
}

pub struct Node(tempfile::TempDir);

impl Node {
    /// A node of 64 GiB without swap, on which only init and the host run.
    pub fn new() -> Self {
        let node = Self(tempfile::tempdir().unwrap());
        node.write("proc/meminfo", "MemTotal: 67108864 kB\nSwapTotal: 0 kB\n");
        node.write("proc/stat", "processes 1000\n");
        node.write("proc/sys/kernel/pid_max", PID_MAX.to_string());
        node.start(Process::new(1, 0));
        node.start(Process::new(HOST, 1));
        node.link("proc/self", HOST.to_string().into());
        node
    }

    pub fn root(&self) -> Root {
        Root::folder(self.0.path())
    }

    pub fn reader(&self) -> Reader {
        Reader::new(self.root())
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    /// The file is rewritten in place, so a reader that keeps it open sees the new text.
    pub fn write(&self, path: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    pub fn link(&self, path: &str, target: PathBuf) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        symlink(target, self.path(path)).unwrap();
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.path(path)).unwrap();
    }

    /// Adds a process, whose pid is then the last that the node has handed out.
    pub fn start(&self, process: Process) -> Process {
        self.write(
            "proc/loadavg",
            format!("0.00 0.00 0.00 1/90 {}\n", process.pid),
        );
        self.put(process)
    }

    /// Adds or changes a process without moving the node's last pid.
    pub fn put(&self, process: Process) -> Process {
        self.put_in(&format!("proc/{}", process.pid), process);
        process
    }

    pub fn put_in(&self, folder: &str, process: Process) {
        let locks = process
            .lock_limit
            .map_or("unlimited".into(), |it| it.to_string());
        self.write(&format!("{folder}/stat"), process.stat());
        self.write(&format!("{folder}/statm"), process.statm());
        self.write(&format!("{folder}/status"), process.status());
        self.write(
            &format!("{folder}/limits"),
            format!("Max file locks  {locks}  unlimited  locks\n"),
        );
    }

    /// A process in exec has a few pages and no code. [`Node::put`] ends the exec.
    pub fn enter_exec(&self, pid: u32) {
        self.write(&format!("proc/{pid}/statm"), "1 1 0 0 0 1 0\n");
    }

    pub fn reap(&self, pid: u32) {
        fs::remove_dir_all(self.path(&format!("proc/{pid}"))).unwrap();
    }
}

pub struct Step {
    pub collector: ProcessCollector,
    /// The first process of task 0.
    pub task: Process,
    pub now_ns: u64,
}

impl Step {
    pub fn start(node: &Node) -> Self {
        Self::with(node, Orphans::Unmarked)
    }

    pub fn with(node: &Node, orphans: Orphans) -> Self {
        let task = node.start(Process::new(TASK, HOST));
        let mut cursor = PidCursor::new(&node.root(), SECOND_NS, SECOND_NS);
        cursor.start_after(TASK);
        let mut collector = ProcessCollector::new(cursor, orphans);
        collector.track_task(TASK, 0, SECOND_NS).unwrap();
        Self {
            collector,
            task,
            now_ns: SECOND_NS,
        }
    }

    /// Takes a sample, a second after the last.
    pub fn sample(&mut self) -> Sample {
        self.now_ns += SECOND_NS;
        let mut sample = Sample::default();
        self.collector
            .collect(&mut sample, self.now_ns, false)
            .unwrap();
        sample
    }

    /// Takes a sample, and returns the pid and task of each of its readings.
    pub fn found(&mut self) -> Vec<(u32, TaskId)> {
        let readings = self.sample().readings;
        readings.iter().map(|it| (it.id.pid, it.task)).collect()
    }

    /// Takes a sample, which must have a reading of this process.
    pub fn reading_of(&mut self, pid: u32) -> Reading {
        let mut readings = self.sample().readings.into_iter();
        readings.find(|it| it.id.pid == pid).expect("a reading")
    }
}
