//! Advice and findings, as each command shows them.

mod common;

use std::fs;

use common::records::{archive, job, shown};
use common::{Scratch, text};
use steptally_core::record::{MemoryRequest, MemoryUnit, Record, Request};
use steptally_core::units::GIB;

/// It holds 2 GiB and keeps one CPU busy, with 4 CPUs of 2 GiB each.
fn per_cpu() -> Record {
    Record {
        request: Some(Request {
            is_as_made: true,
            memory: Some(MemoryRequest {
                per: MemoryUnit::Cpu,
                bytes: 2 * GIB,
            }),
            cpus_per_task: Some(4),
            time_seconds: Some(5400),
            ..Request::default()
        }),
        ..job(1, "typed", 2)
    }
}

fn rewritten(scratch: &Scratch, script: &[u8], options: &str) -> (bool, String, String) {
    fs::write(scratch.path("job.sh"), script).unwrap();
    let output = scratch.run(&format!("advise {options} --script job.sh --dir records"));
    (
        output.status.success(),
        text(&output.stdout),
        text(&output.stderr),
    )
}

#[test]
fn a_script_comes_back_changed_on_stdout_with_the_reasons_on_stderr() {
    let script = b"#!/bin/sh\n#SBATCH -c4 --mem-per-cpu 2G -t 90\nrun\n";
    // An older record has no request, and the script then stands for it.
    for record in [per_cpu(), job(1, "typed", 2)] {
        let (is_ok, new, said) = rewritten(&archive([record]), script, "1 --mem-margin 50%");
        assert!(
            is_ok && said.contains("peaked at 2 GiB") && !said.contains("ran with"),
            "{said}"
        );
        assert_eq!(
            new,
            "#!/bin/sh\n#SBATCH -c1 --mem-per-cpu 3200M -t 90\nrun\n"
        );
    }
}

#[test]
fn a_script_that_the_command_line_overrode_gets_the_whole_request() {
    let (_, new, said) = rewritten(
        &archive([per_cpu()]),
        b"#!/bin/sh\n#SBATCH -c4 --mem=9M -t 5\nrun\n",
        "1",
    );
    assert_eq!(
        new,
        "#!/bin/sh\n#SBATCH -c1 -t 90\n#SBATCH --mem-per-cpu=2300M\nrun\n"
    );
    assert!(
        said.contains("ran with --mem-per-cpu=2G --time=90,"),
        "{said}"
    );
}

#[test]
fn a_scripts_other_options_hold_where_the_record_lacks_them() {
    let script =
        "#!/bin/sh\n#SBATCH --mem=2300M --tres-per-task=cpu=4 -t 600 --time-min 300\nrun\n";
    assert_eq!(
        rewritten(&archive([job(1, "typed", 2)]), script.as_bytes(), "1").1,
        script
    );
}

#[test]
fn a_bad_script_or_option_prints_nothing_and_names_the_cause() {
    let scratch = archive([per_cpu()]);
    for (script, options, cause) in [
        (&b"\n"[..], "1", "empty"),
        (b"#\0!\0", "1", "UTF-16"),
        (&vec![b'#'; 5 << 20], "1", "over 4 MiB"),
        (b"run\n", "1.batch", "whole job"),
        (b"run\n", "2", "no record"),
        (b"run\n", "1 --mem-margin 1.2", "such as 20%"),
    ] {
        let (is_ok, new, said) = rewritten(&scratch, script, options);
        assert!(
            !is_ok && new.is_empty() && said.contains(cause),
            "{cause}: {said}"
        );
    }
}

#[test]
fn a_finding_is_in_every_view_and_explain_keeps_its_list_of_sentences() {
    let mut record = per_cpu();
    record.waiting.blocked_seconds = Some(3000.0);
    let scratch = archive([record]);
    for view in [
        "report 1",
        "explain 1",
        "advise 1",
        "report 1 --html /dev/stdout",
    ] {
        assert!(
            shown(&scratch, view).contains("waited for I/O for about 50 min"),
            "{view}"
        );
    }
    for (view, key) in [
        ("report", "findings"),
        ("advise", "findings"),
        ("explain", "coded_findings"),
    ] {
        assert_eq!(
            scratch.json(&format!("{view} 1 --dir records"))[key][0]["code"],
            "io_bound"
        );
    }
    let sentences = &scratch.json("explain 1 --dir records")["findings"];
    let last = sentences
        .as_array()
        .unwrap()
        .last()
        .unwrap()
        .as_str()
        .unwrap();
    assert!(last.starts_with("io_bound: it waited"), "{last}");
}
