//! Ids, filters and columns as Slurm's tools take and print them, and jobs that only squeue knows.

mod common;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Output;

use common::records::{DAY_MS, archive, job, listed, shown, store};
use common::{Scratch, text};
use serde_json::json;
use steptally_core::record::{ArrayTask, Component, Outcome, Record, SlurmView, State, Writer};

const SLUID: &str = "s5K1KKYAYG5D00";

fn task(job_id: u64, array: u64, task_id: u32) -> Record {
    let mut record = job(job_id, "sweep", task_id.into());
    record.job.array = Some(ArrayTask {
        job_id: array,
        task_id,
    });
    record
}

fn component(job_id: u64, first: u64, offset: u32) -> Record {
    let mut record = job(job_id, "coupled", 1 + u64::from(offset));
    record.job.component = Some(Component {
        job_id: first,
        offset,
        count: 2,
    });
    record
}

fn ended_as(mut record: Record, state: State) -> Record {
    record.outcome = Outcome::Cancelled;
    record.slurm = Some(SlurmView {
        state,
        ..SlurmView::default()
    });
    record
}

/// Array 1 of three tasks, the heterogeneous job 4 whose second id is not the next, and the plain jobs 5 and 7.
fn mixed() -> Scratch {
    let mut plain = job(7, "plain", 1);
    (plain.job.sluid, plain.job.qos) = (Some(SLUID.into()), Some("long".into()));
    (plain.job.node_list, plain.job.node_count) = (Some("n[1,3-4]".into()), Some(3));
    let mut between = job(5, "between", 1);
    between.job.node_list = Some("n1".into());
    let array = [task(2, 1, 1), task(3, 1, 2), task(1, 1, 3)];
    archive(
        array
            .into_iter()
            .chain([component(4, 4, 0), between, component(6, 4, 1), plain]),
    )
}

fn with(scratch: &Scratch, command: &str, words: &[&str]) -> Output {
    let mut command = scratch.command(&format!("{command} --dir records"));
    command.args(words).output().unwrap()
}

fn failure(scratch: &Scratch, words: &str) -> String {
    let output = scratch.run(&format!("{words} --dir records"));
    assert_eq!(output.status.code(), Some(1), "{words}: {output:?}");
    text(&output.stderr)
}

fn install_squeue(scratch: &Scratch, script: &str) {
    fs::create_dir_all(scratch.path("bin")).unwrap();
    // A shell writes it, as a file that this process has open cannot be run by another test's child.
    let mut shell = scratch.shell(r#"printf '#!/bin/sh\n%s\n' "$SCRIPT" > bin/squeue"#);
    assert!(shell.env("SCRIPT", script).status().unwrap().success());
    fs::set_permissions(
        scratch.path("bin/squeue"),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
}

/// An squeue that lists these ids, job ids, states and reasons, whatever it is asked for.
fn queue(scratch: &Scratch, jobs: &[(&str, u64, &str, &str)]) {
    let mut script = String::from(
        r#"[ -z "$SQUEUE_PARTITION" ] || exit 0
        for word; do case $word in --format=*) mark=${word#--format=}; mark=${mark%%\%i*};; esac; done
        line() { for field; do printf %s "$mark$field"; done; echo "$mark"; }"#,
    );
    let uid = rustix::process::geteuid().as_raw();
    for (id, job_id, state, reason) in jobs {
        let node = if *reason == "None" { "n1" } else { "''" };
        let start = job_id * DAY_MS / 1000;
        script += &format!(
            "\nline '{id}' {job_id} {uid} {state} {reason} 1 2 {node} {start} 0:00 short,long lab normal 'a|\nb'"
        );
    }
    install_squeue(scratch, &script);
}

#[test]
fn every_command_takes_each_form_of_an_id() {
    let scratch = mixed();
    let sluid_step = format!("{}.batch", SLUID.to_lowercase());
    for (id, job_id) in [
        ("7", 7),
        ("7;hive", 7),
        ("logs/slurm-7.out", 7),
        (SLUID, 7),
        (&sluid_step, 7),
        ("1_2", 3),
        ("slurm-1_2.out", 3),
        ("4+1", 6),
        ("4+1.batch", 6),
        ("4.batch+1", 6),
    ] {
        for flag in ["", "-j ", "--job "] {
            for command in ["report", "explain", "top"] {
                let shown = scratch.json(&format!("{command} {flag}{id} --dir records"));
                assert_eq!(shown["job_id"], job_id, "{command} {id}");
            }
            assert_eq!(
                scratch.json(&format!("advise {flag}{id} --dir records"))["runs"],
                1,
                "{id}"
            );
            assert_eq!(listed(&scratch, &format!("{flag}{id}")), [job_id], "{id}");
        }
    }
    for id in ["7;other", "1_9", "5+2", "7_[1-2]", "s5K1KKYAYG5D01"] {
        assert!(
            failure(&scratch, &format!("report {id}")).contains("found no record"),
            "{id}"
        );
    }
    assert_eq!(with(&scratch, "report", &[""]).status.code(), Some(2));
}

#[test]
fn an_arrays_id_means_all_of_it_or_the_tasks_that_it_names() {
    let scratch = mixed();
    for (id, ids) in [
        ("1", &[1, 2, 3][..]),
        ("1_*", &[1, 2, 3]),
        ("1_[1-2%4]", &[2, 3]),
        ("1_[1-9:2],1_1", &[1, 2]),
    ] {
        assert_eq!(listed(&scratch, id), ids, "{id}");
        assert_eq!(
            scratch.json(&format!("advise {id} --dir records"))["runs"],
            ids.len(),
            "{id}"
        );
    }
    assert_eq!(scratch.json("report 1 --dir records")["job_id"], 1);
    assert!(shown(&scratch, "top 1 --once").starts_with("This is 1_3, one of 3 tasks."));

    // The task that has the array's own id is the last to start.
    let mut running = task(3, 1, 2);
    running.outcome = Outcome::Running;
    running.writer = Some(Writer {
        expires_ms: u64::MAX,
        ..Writer::default()
    });
    let begun = archive([task(2, 1, 1), running]);
    assert_eq!(begun.json("report 1 --dir records")["job_id"], 3);
    assert_eq!(begun.json("advise --dir records")["runs"], 2);
}

#[test]
fn a_heterogeneous_jobs_id_means_all_its_components() {
    let scratch = mixed();
    assert_eq!(shown(&scratch, "list -j 4 -nPo jobid"), "4+0\n4+1\n");
    assert!(shown(&scratch, "top 4 --once").starts_with("This is 4+0, one of 2 components."));
    for jobs in ["4", "--name coupled -S 1970-01-01"] {
        let advice = shown(&scratch, &format!("advise {jobs}"));
        let (first, second) = advice.split_once("#SBATCH hetjob\n").unwrap();
        assert!(
            first.contains("--mem=1200M") && second.contains("--mem=2300M"),
            "{advice}"
        );
    }
    let advice = scratch.json("advise 4 --dir records");
    assert_eq!(advice["mem_bytes"], advice["components"][0]["mem_bytes"]);
    assert_eq!(advice["components"][1]["offset"], 1);

    let mut unknowing = job(5, "coupled", 2);
    unknowing.step = "extern".into();
    let contained = archive([component(4, 4, 0), unknowing]);
    assert_eq!(contained.json("advise 4 --dir records")["runs"], 1);

    let headless = archive([component(5, 4, 1)]);
    let output = headless.run("advise 4 --dir records");
    assert!(
        text(&output.stdout).starts_with("# Component 0 has no record"),
        "{output:?}"
    );
    assert!(
        text(&output.stderr).contains("(4+0), which has no record"),
        "{output:?}"
    );
}

#[test]
fn all_clusters_means_each_that_has_the_job() {
    let mut other = job(1, "far", 2);
    other.job.cluster = "nest".into();
    let scratch = archive([job(1, "near", 1), other]);
    assert!(failure(&scratch, "report 1").contains("on each of hive, nest"));
    for clusters in ["-M all", "-L", "--clusters hive,NEST", "-M -1"] {
        let reports = shown(&scratch, &format!("report 1 {clusters}"));
        assert!(
            reports.contains("near") && reports.contains("far"),
            "{reports}"
        );
        assert!(shown(&scratch, &format!("list {clusters}")).contains("1;nest"));
    }
    assert_eq!(shown(&scratch, "list 1;nest -nPo name"), "far\n");
    assert_eq!(
        scratch.json("report 1 -M nest --dir records")["name"],
        "far"
    );
}

#[test]
fn a_job_with_no_record_is_what_slurm_says_that_it_is() {
    let scratch = archive([job(1, "old", 1)]);
    assert!(failure(&scratch, "report 7").contains("cannot be known: squeue is not installed"));
    queue(
        &scratch,
        &[
            ("7", 7, "PENDING", "JobHeldUser"),
            ("8", 8, "RUNNING", "None"),
            ("9", 9, "NODE_FAIL", "None"),
            ("10", 10, "CANCELLED", "Priority"),
            ("11_[1-9%2]", 11, "PENDING", "Resources"),
        ],
    );
    for command in ["report", "explain", "advise", "top"] {
        assert_eq!(
            failure(&scratch, &format!("{command} 7")),
            "steptally: job 7 is pending (JobHeldUser), so there is nothing to show yet\n"
        );
    }
    for (id, said) in [
        ("8", "job 8 is running, but found no record"),
        ("9", "job 9 has ended as NODE_FAIL, but found no record"),
        ("10", "job 10 has ended as CANCELLED without starting"),
        ("11", "jobs 11_[1-9] are pending (Resources)"),
        ("11_4", "job 11_4 is pending"),
        ("11_10", "not in Slurm's queue"),
        ("12", "not in Slurm's queue"),
    ] {
        let error = failure(&scratch, &format!("report {id}"));
        assert!(error.contains(said), "{error}");
    }
    let mut narrowed = scratch.command("report 7 --dir records");
    let output = narrowed.env("SQUEUE_PARTITION", "other").output().unwrap();
    assert!(text(&output.stderr).contains("is pending"), "{output:?}");
}

#[test]
fn slurm_says_which_job_has_a_sluid_that_no_record_holds() {
    let scratch = archive([job(1, "other", 1), task(3, 2, 1)]);
    queue(&scratch, &[("2_1", 3, "COMPLETED", "None")]);
    assert_eq!(
        scratch.json(&format!("report {SLUID} --dir records"))["job_id"],
        3
    );
    assert_eq!(listed(&scratch, SLUID), [3]);
}

#[test]
fn a_slurm_that_fails_or_is_silent_leaves_the_question_open() {
    let scratch = archive([job(1, "old", 1)]);
    for (script, said) in [
        (
            "echo 'Unable to contact slurm controller' >&2; exit 1",
            "cannot be known: squeue failed: Unable to contact",
        ),
        (
            "echo 'error: Invalid job id specified' >&2; exit 1",
            "not in Slurm's queue",
        ),
        (
            "exec /bin/sleep 1000",
            "cannot be known: squeue did not answer in 5 s",
        ),
    ] {
        install_squeue(&scratch, script);
        let error = failure(&scratch, "report 7,8");
        assert_eq!(error.matches(said).count(), 2, "{error}");
    }
}

#[test]
fn a_list_of_named_or_pending_jobs_holds_those_that_wait() {
    let scratch = archive([task(2, 1, 1), ended_as(job(5, "again", 1), State::Requeued)]);
    let unknown = text(&scratch.run("list -s PD --dir records").stderr);
    assert!(
        unknown.contains("pending cannot be known") && !unknown.contains("no record"),
        "{unknown}"
    );
    queue(
        &scratch,
        &[
            ("1_[2-3]", 1, "PENDING", "Priority"),
            ("5", 5, "PENDING", "BeginTime"),
        ],
    );
    for (options, rows) in [
        ("1", "1_1|COMPLETED|\n1_[2-3]|PENDING|Priority\n"),
        ("1_3", "1_3|PENDING|Priority\n"),
        (
            "-s pd -r long -E now",
            "1_[2-3]|PENDING|Priority\n5|PENDING|BeginTime\n",
        ),
        ("-s pd -E 2020-01-01", ""),
        ("5", "5|PENDING|BeginTime\n"),
        ("5 -D", "5|REQUEUED|\n5|PENDING|BeginTime\n"),
        ("-X", "1_1|COMPLETED|\n5|REQUEUED|\n"),
    ] {
        assert_eq!(
            shown(&scratch, &format!("list -nPo jobid,state,reason {options}")),
            rows,
            "{options}"
        );
    }
    let listing = scratch.json("list 1 --dir records");
    assert_eq!(listing["jobs"].as_array().unwrap().len(), 1);
    assert_eq!(listing["unrecorded"][0]["name"], r"a|\x0ab");
    assert!(shown(&scratch, "list 1").contains("pending"));
    for (words, said) in [
        ("list 1 --csv", "jobs 1_[2-3] are pending"),
        ("advise 1", "jobs 1_[2-3] are pending"),
        (
            "report 5",
            "job 5 is pending (BeginTime); this is its run before that",
        ),
    ] {
        let output = scratch.run(&format!("{words} --dir records"));
        assert!(
            output.status.success() && text(&output.stderr).contains(said),
            "{output:?}"
        );
    }
}

#[test]
fn a_list_is_filtered_by_slurms_states_nodes_and_qos() {
    let scratch = mixed();
    store(&scratch, &ended_as(job(8, "pushed", 1), State::Preempted));
    store(&scratch, &ended_as(job(9, "lost", 1), State::NodeFail));
    for (options, ids) in [
        ("-s PREEMPTED", &[8][..]),
        ("--states=pr,NF", &[8, 9]),
        ("-s cancelled", &[8, 9]),
        ("-N n[2-3]", &[7]),
        ("--nodelist n2,n5", &[]),
        ("-q LONG", &[7]),
        ("-i 2-4", &[7]),
        ("--start 01/08/1970-2:00AM --end 1970-01-09T12:00 -X", &[8]),
    ] {
        assert_eq!(listed(&scratch, options), ids, "{options}");
    }
    let table = shown(&scratch, "list 8,9");
    assert!(
        table.contains("preempted") && table.contains("node fail"),
        "{table}"
    );
    let row = &scratch.json("list 7 --dir records")["jobs"][0];
    let fields = ["state", "outcome", "node_count", "node_list", "cpus", "qos"].map(|it| &row[it]);
    assert_eq!(
        json!(fields),
        json!(["COMPLETED", "completed", 3, "n[1,3-4]", 4, "long"])
    );
}

#[test]
fn columns_are_laid_out_as_in_sacct() {
    let scratch = mixed();
    assert_eq!(
        shown(&scratch, "list 7 -o jobid,JOBNAME%4,state%-10,elapsed"),
        "JobID JobN State       Elapsed\n----- ---- ---------- --------\n7     pla+ COMPLETED  01:00:00\n"
    );
    assert_eq!(
        shown(
            &scratch,
            "list 7 -p --format=nnodes,ncpus -o nodelist,maxrss,end,exitcode,totalcpu"
        ),
        "NNodes|NCPUS|NodeList|MaxRSS|End|ExitCode|TotalCPU|\n\
         3|4|n[1,3-4]|1048576K|1970-01-08T01:00:00|0:0|01:00:00|\n"
    );
    assert_eq!(shown(&scratch, "list 7 -n").lines().count(), 1);
    let forged = archive([job(1, "a|b;c\nd", 1)]);
    assert_eq!(
        shown(&forged, "list -nPo name,jobid"),
        "a\\x7cb;c\\x0ad|1\n"
    );
    assert_eq!(
        shown(&forged, "list -nP --delimiter ; -o name,jobid"),
        "a|b\\x3bc\\x0ad;1\n"
    );
}

#[test]
fn what_a_list_prints_is_accepted() {
    let scratch = mixed();
    let usual = shown(&scratch, "list -P");
    let titles = usual.lines().next().unwrap().replace('|', ",");
    assert_eq!(
        text(&with(&scratch, "list", &["-Po", &titles]).stdout),
        usual
    );
    let csv = shown(&scratch, "list --csv");
    let row = scratch.json("list --dir records")["jobs"][0].take();
    let keys = Vec::from_iter(row.as_object().unwrap().keys().cloned()).join(",");
    for fields in [
        csv.lines().next().unwrap(),
        &keys,
        &shown(&scratch, "list -e"),
        "ALL",
    ] {
        let output = with(&scratch, "list", &["-o", fields]);
        assert!(output.status.success(), "{output:?}");
    }
    for (field, option) in [
        ("jobid", "-j"),
        ("state", "-s"),
        ("outcome", "-s"),
        ("name", "--name"),
        ("nodelist", "-N"),
        ("user", "-u"),
    ] {
        let printed = shown(&scratch, &format!("list -nPo {field}"));
        let output = with(&scratch, "list", &["-P", option, &printed]);
        assert_eq!(text(&output.stdout), usual, "{field}: {output:?}");
    }
    for title in titles.split(',').skip(4) {
        assert!(
            with(&scratch, "list", &["--sort", title]).status.success(),
            "{title}"
        );
    }
}

#[test]
fn a_name_may_be_a_pattern_unless_a_job_has_it() {
    let names = [
        "wf-ALIGN_(a)",
        "wf-ALIGN_(b)",
        "wf-SORT",
        "x*",
        "x[1]",
        "x1",
        "x,y",
    ];
    let scratch = archive((1..).zip(names).map(|(id, name)| job(id, name, 1)));
    for (name, ids) in [
        ("wf-ALIGN*", &[1, 2][..]),
        ("wf-S?RT,x1", &[3, 6]),
        ("x*", &[4]),
        ("x[1]", &[5]),
        ("x,y", &[7]),
    ] {
        assert_eq!(listed(&scratch, &format!("--name {name}")), ids, "{name}");
        let advice = scratch.json(&format!("advise --name {name} -S 1970-01-01 --dir records"));
        assert_eq!(advice["runs"], ids.len(), "{name}");
    }
}

#[test]
fn times_are_read_and_written_in_a_posix_time_zone() {
    // It starts on the first of July, at midnight UTC.
    let scratch = archive([job(181, "summer", 1)]);
    for (zone, start) in [
        ("CET-1CEST,M3.5.0,M10.5.0/3", "1970-07-01T02:00:00"),
        ("CET-1CEST", "1970-07-01T02:00:00"),
        (":JST-9", "1970-07-01T09:00:00"),
        ("<-0330>3:30", "1970-06-30T20:30:00"),
    ] {
        let mut list = scratch.command(&format!(
            "list -nPo start -S {start} -E {start} --dir records"
        ));
        let output = list.env("TZ", zone).output().unwrap();
        assert_eq!(text(&output.stdout).trim(), start, "{zone}");
    }
}

#[test]
fn a_record_that_cannot_be_read_is_named_as_the_reason() {
    let scratch = Scratch::new();
    fs::write(store(&scratch, &job(1, "torn", 1)), "dear diary\n").unwrap();
    let error = failure(&scratch, "report 1");
    assert!(
        error.contains("could not be read") && error.contains("n1.jsonl"),
        "{error}"
    );
}

#[test]
fn a_share_without_its_percent_sign_is_explained() {
    let scratch = Scratch::new();
    for (signal, is_explained) in [("USR1@60", true), ("USR1@60%", false)] {
        let output = scratch.run(&format!(
            "run -q --dir records --mem 1G --signal {signal} -- /bin/true"
        ));
        let said = text(&output.stderr);
        assert!(output.status.success(), "{said}");
        assert_eq!(
            said.contains("at 60% of the memory limit"),
            is_explained,
            "{said}"
        );
    }
}
