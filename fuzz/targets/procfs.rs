//! The files of /proc. A process chooses its name, and the paths that it maps and mounts.
#![no_main]

use std::os::unix::ffi::OsStrExt;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use steptally_accounting::observation::PageSizes;
use steptally_core::name::Name;
use steptally_fuzz::assert_printable;
use steptally_fuzz::mutate::with_extreme_numbers;
use steptally_linux::procfs::maps::{Mapping, page_detail};
use steptally_linux::procfs::process::{self, Stat};
use steptally_linux::procfs::{lines, mounts, node, number, words};

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    with_extreme_numbers(data, size, most, seed)
});

fuzz_target!(|data: &[u8]| {
    of_a_process(data);
    of_the_node(data);
    a_name_forges_no_field(data);
    a_mount_point_reads_back(data);
    for word in words(data).filter(|it| !it.starts_with(b"+")).take(4) {
        let expected = str::from_utf8(word).ok().and_then(|it| it.parse().ok());
        assert_eq!(number(word), expected);
    }
});

fn of_a_process(text: &[u8]) {
    if let Some(stat) = Stat::parse(text) {
        assert_printable(&stat.name.to_string());
        assert!(stat.reaped().system_ns <= stat.reaped().cpu_ns);
    }
    if let Some(footprint) = process::footprint(text) {
        assert!(footprint.swap_bytes <= footprint.anon_bytes);
    }
    process::handles_signal(text, text.len() as i32 % 70 - 2);
    process::io(text);
    process::is_in_exec(text);
    process::soft_limit(text, "Max file locks");
    for mapping in lines(text).filter_map(Mapping::parse) {
        assert!(mapping.start <= mapping.end);
    }
    for has_swap in [false, true] {
        if let Some((low, high)) = page_detail(text, has_swap).and_then(|it| it.proportional_bytes)
        {
            assert!(low <= high);
        }
    }
}

fn of_the_node(text: &[u8]) {
    let pages = PageSizes {
        base_bytes: 4096,
        huge_bytes: 2 << 20,
    };
    node::counters(text, pages);
    node::sockstat(text);
    assert_ne!(node::last_pid(text), Some(0));
    assert!(node::sysv_rows(text).count() <= lines(text).count());
    assert!(mounts::parse(text).len() <= lines(text).count());
}

fn a_name_forges_no_field(name: &[u8]) {
    let fields = b") S 42 7 7 0 -1 64 100 7 3 1 11 12 13 14 20 0 2 0 9000 8192 55 0 1 1 140 0\n";
    let named = |name: &[u8]| Stat::parse(&[b"77 (", name, fields].concat()).expect("a whole line");
    let expected = Stat {
        name: Name::new(name),
        ..named(b"plain")
    };
    assert_eq!(named(name), expected);
}

fn a_mount_point_reads_back(path: &[u8]) {
    let path = [b"/", &path[..path.len().min(64)]].concat();
    let as_listed = |byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![*byte],
    };
    let point: Vec<u8> = path.iter().flat_map(as_listed).collect();
    let line = [
        b"36 35 0:31 / ",
        &point[..],
        b" rw shared:1 - tmpfs none rw\n",
    ]
    .concat();
    let mounts = mounts::parse(&line);
    let read: Vec<_> = (mounts.iter())
        .map(|it| (it.point.as_os_str().as_bytes(), it.kind.as_str()))
        .collect();
    assert_eq!(read, [(&path[..], "tmpfs")]);
}
