//! Colour, on a terminal that `script` provides.

mod common;

use common::records::{archive, job};
use common::text;

#[test]
fn a_terminal_gets_colour_unless_it_is_refused() {
    let scratch = archive([job(1, "bright", 1)]);
    if !scratch
        .shell("script --version")
        .output()
        .unwrap()
        .status
        .success()
    {
        return eprintln!("skipped: needs script");
    }
    std::fs::write(scratch.path("slurm.conf"), "ClusterName=hive").unwrap();
    for (view, word) in [
        ("report 1 --dir records", "bright"),
        ("explain 1 --dir records", "bright"),
        ("doctor --conf slurm.conf", "FAULT"),
    ] {
        for (setting, has_colour) in [
            ("TERM=xterm", true),
            ("TERM=xterm NO_COLOR=", true),
            ("TERM=xterm NO_COLOR=1", false),
            ("TERM=dumb", false),
        ] {
            let script = format!("script -qc '{setting} steptally {view}' /dev/null");
            let screen = text(&scratch.shell(&script).output().unwrap().stdout);
            assert!(screen.contains(word), "{view}: {screen}");
            assert_eq!(screen.contains('\x1b'), has_colour, "{setting} {view}");
        }
    }
}
