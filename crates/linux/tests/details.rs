//! A scan of threads and files, of this process and of a child.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use steptally_accounting::detail::{Pressure, ProcessDetail};
use steptally_core::runtime::Runtime;
use steptally_linux::detail::{DetailTarget, scan};
use steptally_linux::procfs::Reader;
use steptally_linux::procfs::process::Stat;

fn scanned(pid: u32, wanted: DetailTarget) -> ProcessDetail {
    let reader = &mut Reader::default();
    let id = Stat::of(pid, reader).unwrap().id(pid);
    scan(&[DetailTarget { id, ..wanted }], None, reader)
        .processes
        .remove(0)
}

#[test]
fn it_finds_threads_code_and_the_position_in_a_file_but_no_shared_memory() {
    let own = std::env::current_exe().unwrap();
    let mut program = File::open(&own).unwrap();
    program.read_exact(&mut [0; 123]).unwrap();
    let memory =
        File::from(rustix::fs::memfd_create("a", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
    memory.set_len(4096).unwrap();
    let wanted = DetailTarget {
        has_more_threads: true,
        wants_open_files: true,
        wants_mapped_files: true,
        ..DetailTarget::default()
    };
    let detail = scanned(std::process::id(), wanted);
    let tid = rustix::thread::gettid().as_raw_nonzero().get() as u32;
    assert!(
        detail
            .threads
            .iter()
            .any(|it| it.tid == tid && it.is_runnable),
        "{detail:?}"
    );

    let (open, inode) = (
        detail.open_files.unwrap().files,
        program.metadata().unwrap().ino(),
    );
    assert!(open.iter().all(|it| it.size_bytes != 4096), "{open:?}");
    if rustix::fs::statfs(&own).unwrap().f_type == libc::TMPFS_MAGIC {
        return println!("skipped the rest: this program is itself in memory");
    }
    assert!(
        open.iter()
            .any(|it| it.id.inode == inode && it.position == 123),
        "{open:?}"
    );
    assert!(detail.mapped_files.unwrap().iter().any(|it| it.is_code));
}

#[test]
fn a_heaps_size_comes_from_arguments_and_from_the_runtimes_own_variables() {
    let heap = |argument: &str, variable: &str| {
        let mut child = Command::new("sh");
        child
            .args(["-c", "echo; read line", argument])
            .env(variable, "-Da=b -Xmx3m");
        let mut child = child
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let runtime = Runtime::named(b"java");
        let detail = scanned(
            child.id(),
            DetailTarget {
                runtime,
                ..DetailTarget::default()
            },
        );
        child.wait().unwrap();
        detail.heap.unwrap().max_bytes.map(|it| it >> 20)
    };
    assert_eq!(heap("-Xmx2m", "OTHER"), Some(2));
    assert_eq!(heap("-cp", "JAVA_TOOL_OPTIONS"), Some(3));
    assert_eq!(heap("-cp", "OTHER"), None);
}

#[test]
fn pressure_is_that_of_some_thread_and_absent_without_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let text = "some avg10=0.00 avg60=0.00 avg300=0.00 total=15\nfull avg10=0.00 total=7\n";
    fs::write(folder.path().join("io.pressure"), text).unwrap();
    let pressure = scan(&[], Some(folder.path()), &mut Reader::default()).pressure;
    assert_eq!(
        pressure,
        Pressure {
            io_ns: Some(15_000),
            ..Pressure::default()
        }
    );
}
