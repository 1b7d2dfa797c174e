//! Lines of /dev/kmsg. A process chooses its own name, and programs may write to the log.
#![no_main]

use libfuzzer_sys::fuzz_target;
use steptally_core::name::Name;
use steptally_fuzz::assert_printable;
use steptally_linux::kmsg::parse_kill;

const SIZES: &str = "total-vm:9000kB, anon-rss:2048kB, file-rss:4kB, shmem-rss:1024kB, UID:5\n";

fuzz_target!(|data: &[u8]| {
    if let Some(kill) = parse_kill(data) {
        assert_printable(&kill.victim.name);
    }
    let kill = "3,812,5000,-;Out of memory: Killed process ";
    parse_kill(&[kill.as_bytes(), data].concat());
    assert_eq!(parse_kill(&[b"12,", data].concat()), None);

    let name = &data[..data.len().min(15)];
    let line = format!("{kill}41 ({}) {SIZES}", as_logged(name));
    let victim = parse_kill(line.as_bytes()).expect("a kill").victim;
    assert_eq!((victim.pid, victim.size_bytes), (41, 3 << 20));
    assert_eq!(victim.name, Name::new(name).to_string());

    // The kernel begins other lines with a process's name.
    for after in ["[77]: segfault at 0", " invoked oom-killer: order=0"] {
        let line = format!("6,812,5000,-;{}{after}\n", as_logged(name));
        assert_eq!(parse_kill(line.as_bytes()), None);
    }
});

fn as_logged(text: &[u8]) -> String {
    let logged = |byte: &u8| match byte {
        b' '..=b'~' if *byte != b'\\' => char::from(*byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    text.iter().map(logged).collect()
}
