//! The index gives what the records give, and reads only what has changed.

mod common;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::mem::MaybeUninit;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use common::records::{archive, job, listed, shown, store, warned};
use common::{Scratch, files_under, text};
use rustix::fs::inotify;
use serde_json::{Value, json};
use steptally_core::record::{ArrayTask, Outcome, Record, Request, Writer};
use steptally_core::units::GIB;

const INDEX: &str = "--index own/index";
const SQL: &str = "x'); DROP TABLE jobs; --\0\"";
const QUERIES: [&str; 10] = [
    "list -a -g user --json",
    "list 1,4,5+0 --json",
    "list -S now-3days",
    "list --json",
    "list -S 1970-01-03 -E 1970-01-05 -Do jobid,name,rule,state,elapsed,maxrss,reqmem,nodelist",
    "list -s would_kill --csv",
    "list 3_7 -g rule",
    "list --me --sort wasted-mem",
    "site -S 1970-01-01 -E 1970-02-01 --json",
    "site -S 1970-01-02T00:30 -E 1970-01-04 --html /dev/stdout",
];

fn varied() -> Scratch {
    let mut task = job(4, "nf-ALIGN_(s1)", 2);
    task.job.array = Some(ArrayTask {
        job_id: 3,
        task_id: 7,
    });
    let mut in_rule = job(2, SQL, 3);
    in_rule.request = Some(Request {
        comment: Some(format!("rule_{SQL}")),
        ..Request::default()
    });
    let requeued = Record {
        started_ms: job(6, "", 0).started_ms,
        ..job(5, "twice", 2)
    };
    archive([
        job(1, "plain", 1),
        in_rule,
        warned(job(3, "over", 9)),
        task,
        job(5, "twice", 1),
        requeued,
    ])
}

fn update(scratch: &Scratch, options: &str) -> Value {
    scratch.json(format!("index --dir records {INDEX} {options}").trim_end())
}

/// The same on stderr too, so the index cannot have been passed over.
fn expect_same(scratch: &Scratch) {
    for query in QUERIES {
        let [with, without] = [INDEX, "--no-index"].map(|it| {
            let output = scratch.run(&format!("{query} --dir records {it}"));
            let mut said = Vec::from_iter(text(&output.stderr).lines().map(String::from));
            said.sort();
            (output.status.success(), text(&output.stdout), said)
        });
        assert!(with.0, "{query}: {with:?}");
        assert_eq!(with, without, "{query}");
    }
}

/// How many of the record files `work` opens.
fn opened(scratch: &Scratch, work: impl FnOnce()) -> usize {
    let watcher =
        inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC).unwrap();
    for file in files_under(&scratch.path("records")) {
        inotify::add_watch(&watcher, file, inotify::WatchFlags::OPEN).unwrap();
    }
    work();
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut events = inotify::Reader::new(&watcher, &mut buffer);
    let files = std::iter::from_fn(|| events.next().ok().map(|it| it.wd()));
    std::collections::BTreeSet::from_iter(files).len()
}

fn age(scratch: &Scratch, days: u64) {
    let then = SystemTime::now() - Duration::from_secs(days * 86_400);
    for file in files_under(&scratch.path("records")) {
        file.ancestors()
            .take(3)
            .for_each(|it| File::open(it).unwrap().set_modified(then).unwrap());
    }
}

fn count(scratch: &Scratch, sql: &str) -> u64 {
    let connection = rusqlite::Connection::open(scratch.path("own/index")).unwrap();
    connection.query_row(sql, [], |it| it.get(0)).unwrap()
}

#[test]
fn queries_give_the_same_and_open_no_record() {
    let scratch = varied();
    assert_eq!(
        opened(&scratch, || assert_eq!(update(&scratch, "")["jobs"], 5)),
        5
    );
    expect_same(&scratch);
    let ask = |choice| {
        QUERIES
            .iter()
            .for_each(|it| drop(shown(&scratch, &format!("{it} {choice}"))))
    };
    assert_eq!(
        [INDEX, "--no-index"].map(|it| opened(&scratch, || ask(it))),
        [0, 5]
    );
    assert_eq!(
        opened(&scratch, || assert_eq!(
            update(&scratch, "--full")["read_jobs"],
            0
        )),
        0
    );
    assert_eq!(count(&scratch, "SELECT count(*) FROM jobs"), 6);
    assert_eq!(
        count(&scratch, "SELECT job_id FROM jobs WHERE would_kill"),
        3
    );
}

#[test]
fn what_changed_since_the_update_is_read_and_nothing_else() {
    let scratch = varied();
    update(&scratch, "");
    store(&scratch, &job(8, "new", 1));
    store(
        &scratch,
        &Record {
            started_ms: job(9, "", 0).started_ms,
            ..job(1008, "in a new bucket", 1)
        },
    );
    store(
        &scratch,
        &Record {
            step: "0".into(),
            node: "n2".into(),
            ..job(1, "plain", 5)
        },
    );
    fs::remove_dir_all(store(&scratch, &job(2, "gone", 1)).parent().unwrap()).unwrap();
    expect_same(&scratch);
    assert_eq!(opened(&scratch, || drop(listed(&scratch, INDEX))), 4);
    assert_eq!(
        opened(&scratch, || assert_eq!(
            update(&scratch, "")["read_jobs"],
            3
        )),
        4
    );
    assert_eq!(opened(&scratch, || drop(listed(&scratch, INDEX))), 0);
    expect_same(&scratch);
}

#[test]
fn an_old_job_is_watched_only_while_more_is_expected_of_it() {
    let half_heard = |node: &str| Record {
        step: "0".into(),
        node: node.into(),
        node_count: 2,
        ..job(2, "wide", 1)
    };
    let scratch = archive([job(1, "ended", 1), half_heard("n1")]);
    age(&scratch, 5);
    update(&scratch, "");
    store(&scratch, &half_heard("n2"));
    expect_same(&scratch);
    store(
        &scratch,
        &Record {
            step: "0".into(),
            ..job(1, "late", 5)
        },
    );
    assert_eq!(update(&scratch, "")["read_jobs"], 1);
    assert_eq!(
        count(
            &scratch,
            "UPDATE buckets SET listed_ms = listed_ms - 8 * 86400000 RETURNING 1"
        ),
        1
    );
    assert_eq!(update(&scratch, "")["read_jobs"], 1);
    expect_same(&scratch);
}

#[test]
fn a_checkpoint_holds_until_it_expires_and_an_end_until_slurm_has_told_it() {
    let writer = Writer {
        pid_space: "elsewhere".into(),
        expires_ms: 1 << 60,
        ..Writer::default()
    };
    let running = Record {
        outcome: Outcome::Running,
        writer: Some(writer),
        ..job(1, "runs", 1)
    };
    let scratch = archive([
        running,
        Record {
            outcome: Outcome::Interrupted,
            ..job(2, "died", 1)
        },
    ]);
    let sacct = |end: &str| {
        let line = format!(
            "2|{}|172800|{end}|4|1|n1|died",
            rustix::process::geteuid().as_raw()
        );
        scratch.stand_in("sacct", &format!("echo '{line}'"));
    };
    sacct("Unknown|3700|RUNNING");
    update(&scratch, "");
    sacct("176700|3900|NODE_FAIL");
    expect_same(&scratch);
    assert_eq!(update(&scratch, "")["read_jobs"], 1);
    assert_eq!(
        count(
            &scratch,
            "SELECT whole_seconds FROM jobs WHERE state = 'NODE_FAIL'"
        ),
        3900
    );
    assert_eq!(opened(&scratch, || drop(listed(&scratch, INDEX))), 0);
    assert_eq!(
        count(
            &scratch,
            "UPDATE folders SET expires_ms = 1 WHERE expires_ms = 1 << 60 RETURNING 1"
        ),
        1
    );
    assert_eq!(opened(&scratch, || drop(listed(&scratch, INDEX))), 1);
}

#[test]
fn records_that_the_index_cannot_hold_harm_no_others() {
    let scratch = varied();
    let mut huge = job(7, "huge", 1);
    huge.memory.limit_bytes = Some(u64::MAX);
    store(&scratch, &huge);
    store(&scratch, &job(8, &"long".repeat(GIB as usize / 1024), 1));
    fs::write(store(&scratch, &job(9, "broken", 1)), "{").unwrap();
    let folder = store(&scratch, &job(1, "plain", 1))
        .parent()
        .unwrap()
        .to_owned();
    fs::write(folder.with_file_name("11"), "a file").unwrap();
    let counts = update(&scratch, "");
    assert_eq!([&counts["jobs"], &counts["unindexed_jobs"]], [9, 4]);
    assert_eq!(update(&scratch, "")["read_jobs"], 0);
    expect_same(&scratch);
    assert_eq!(count(&scratch, "SELECT count(*) FROM jobs"), 6);
}

#[test]
fn old_buckets_and_folders_are_passed_over_in_the_same_way() {
    let recent = |id: u64| Record {
        started_ms: SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 - 86_400_000,
        elapsed_seconds: 1000.0 / id as f64,
        ..job(id, "backdated", 1)
    };
    let scratch = archive((1..40).map(|it| recent(it * 1000)));
    age(&scratch, 100);
    store(&scratch, &recent(50_000));
    update(&scratch, "");
    store(&scratch, &recent(50_001));
    assert_eq!(
        listed(&scratch, &format!("-S now-3days --sort job {INDEX}")),
        [50_000, 50_001]
    );
    expect_same(&scratch);
}

#[test]
fn an_end_that_sacct_could_not_tell_is_asked_for_again_but_not_of_a_made_up_cluster() {
    let died = |id, cluster: &str| {
        let mut record = Record {
            outcome: Outcome::Interrupted,
            ..job(id, "died", 1)
        };
        record.job.cluster = cluster.into();
        record
    };
    let scratch = archive([died(2, "hive"), died(3, "made-up")]);
    fs::write(scratch.path("site/slurm.conf"), "ClusterName=hive\n").unwrap();
    scratch.stand_in("sacctmgr", "echo hive");
    update(&scratch, "");
    scratch.stand_in(
        "sacct",
        r#"echo "$@" >>asked; echo Slurm accounting storage is disabled >&2; exit 1"#,
    );
    assert_eq!(
        [update(&scratch, ""), update(&scratch, "")].map(|it| it["read_jobs"].clone()),
        [1, 0]
    );
    expect_same(&scratch);
    let asked = fs::read_to_string(scratch.path("asked")).unwrap();
    assert!(
        asked.contains("--jobs=2 ") && !asked.contains("made-up"),
        "{asked}"
    );
}

#[test]
fn a_gpu_that_no_step_was_given_is_idle_only_if_no_command_could_have_used_it() {
    let on_two_nodes = |id, command| {
        let mut record = job(id, command, 1);
        record.job.node_count = Some(2);
        record.request = Some(Request {
            is_as_made: true,
            gpus: vec!["--gres=gpu:1".into()],
            ..Request::default()
        });
        let gpu = json!({ "device": { "index": 0 }, "was_opened": true, "timeline": [{ "seconds": 3600, "utilization": 1, "memory_bytes": 1 }] });
        record.gpus = vec![serde_json::from_value(gpu).unwrap()];
        record
    };
    let scratch = archive([on_two_nodes(1, "train"), on_two_nodes(2, "ssh")]);
    update(&scratch, "");
    expect_same(&scratch);
    assert_eq!(shown(&scratch, "list -nPo gpu --no-index"), "50%\n100%\n");
}

#[test]
fn a_job_that_has_ended_is_watched_while_slurm_may_run_it_again() {
    let scratch = archive([Record {
        outcome: Outcome::Failed,
        ..job(1, "held", 1)
    }]);
    std::os::unix::fs::symlink("../records", scratch.path("site/dir")).unwrap();
    fs::write(scratch.path("site/slurm.conf"), "ClusterName=hive\n").unwrap();
    scratch.stand_in("squeue", "echo 1");
    age(&scratch, 40);
    update(&scratch, "");
    store(
        &scratch,
        &Record {
            started_ms: job(2, "", 0).started_ms,
            ..job(1, "held", 2)
        },
    );
    assert_eq!(listed(&scratch, INDEX), [1, 1]);
    assert_eq!(update(&scratch, "")["read_jobs"], 1);
}

#[test]
fn damage_that_no_update_touches_is_found_by_a_full_check() {
    let scratch = varied();
    let zero_page = |number: u64| {
        let file = File::options()
            .write(true)
            .open(scratch.path("own/index"))
            .unwrap();
        file.write_all_at(&[0; 4096], (number - 1) * 4096).unwrap();
    };
    update(&scratch, "");
    zero_page(count(
        &scratch,
        "SELECT rootpage FROM sqlite_schema WHERE name = 'jobs'",
    ));
    assert_eq!(update(&scratch, "--full")["read_jobs"], 5);
    zero_page(1);
    assert_eq!(update(&scratch, "--rebuild")["read_jobs"], 5);
    expect_same(&scratch);
}

#[test]
fn it_follows_prune() {
    let scratch = varied();
    age(&scratch, 100);
    store(&scratch, &job(1008, "young", 1));
    update(&scratch, "");
    shown(&scratch, &format!("prune --older-than 90d {INDEX}"));
    assert_eq!(count(&scratch, "SELECT sum(job_id) FROM jobs"), 1008);
    expect_same(&scratch);
}

/// An update that has begun to write, and waits for sacct until it is killed.
fn stuck_update(scratch: &Scratch) -> std::process::Child {
    store(
        scratch,
        &Record {
            outcome: Outcome::Interrupted,
            ..job(7, "in doubt", 1)
        },
    );
    assert!(scratch.shell("mkfifo asked").status().unwrap().success());
    scratch.stand_in("sacct", "echo >asked; read -r _ <asked");
    let child = scratch
        .command(&format!("index --dir records {INDEX}"))
        .spawn()
        .unwrap();
    fs::read(scratch.path("asked")).unwrap();
    // Stopped, it holds its turn past sacct's deadline.
    let pid = rustix::process::Pid::from_child(&child);
    rustix::process::kill_process(pid, rustix::process::Signal::STOP).unwrap();
    fs::write(scratch.path("asked"), "\n").unwrap();
    fs::remove_file(scratch.path("bin/sacct")).unwrap();
    child
}

#[test]
fn queries_and_a_second_update_outlive_an_update_that_is_killed() {
    let scratch = varied();
    update(&scratch, "");
    store(&scratch, &job(8, "new", 1));
    let mut first = stuck_update(&scratch);
    expect_same(&scratch);
    let mut second = scratch.command(&format!("index --dir records {INDEX} --json"));
    let mut second = second
        .stderr(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let said = BufReader::new(second.stderr.as_mut().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    assert!(said.contains("waiting for another update"), "{said}");
    first.kill().unwrap();
    first.wait().unwrap();
    let counts: Value = serde_json::from_slice(&second.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!([&counts["read_jobs"], &counts["jobs"]], [2, 7]);
    assert_eq!(
        count(
            &scratch,
            "SELECT integrity_check = 'ok' FROM pragma_integrity_check"
        ),
        1
    );
    expect_same(&scratch);
}

#[test]
fn a_damaged_or_outdated_index_is_passed_over_and_then_rebuilt() {
    let scratch = varied();
    let truth = listed(&scratch, "--no-index");
    let path = scratch.path("own/index");
    let cut = |bytes| {
        File::options()
            .write(true)
            .open(&path)
            .unwrap()
            .set_len(bytes)
            .unwrap()
    };
    let sql = |text| {
        rusqlite::Connection::open(&path)
            .unwrap()
            .execute_batch(text)
            .unwrap()
    };
    let damages: [&dyn Fn(); 5] = [
        &|| cut(0),
        &|| cut(9000),
        &|| sql("DROP TABLE jobs"),
        &|| sql("UPDATE about SET version = 'older'"),
        &|| fs::remove_file(&path).unwrap(),
    ];
    for (number, damage) in damages.iter().enumerate() {
        update(&scratch, "--rebuild");
        damage();
        assert_eq!(listed(&scratch, INDEX), truth, "{number}");
        let said = text(&scratch.run(&format!("list --dir records {INDEX}")).stderr);
        assert!(said.contains("the index"), "{number}: {said}");
        assert_eq!(update(&scratch, "")["read_jobs"], json!(5), "{number}");
        expect_same(&scratch);
    }
}

#[test]
fn it_is_private_and_replaces_no_other_file() {
    let scratch = varied();
    let script = format!(
        "umask 0; steptally index --dir records {INDEX} && steptally list --dir records {INDEX}"
    );
    assert!(scratch.shell(&script).output().unwrap().status.success());
    for file in files_under(&scratch.path("own")) {
        assert_eq!(file.metadata().unwrap().mode() & 0o077, 0, "{file:?}");
    }
    fs::write(scratch.path("own/thesis"), "my thesis").unwrap();
    for folder in ["other", "open"] {
        fs::create_dir(scratch.path(folder)).unwrap();
    }
    fs::set_permissions(scratch.path("open"), PermissionsExt::from_mode(0o1777)).unwrap();
    for (options, cause) in [
        ("--dir records --rebuild --index own/thesis", "not an index"),
        ("--dir records --index open/index", "others can write"),
        ("--dir other --index own/index", "it is of"),
        ("--dir absent --index own/index", "No such file"),
    ] {
        let output = scratch.run(&format!("index {options}"));
        assert!(
            !output.status.success() && text(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
    assert_eq!(fs::read(scratch.path("own/thesis")).unwrap(), b"my thesis");
    assert_eq!(
        scratch.json(&format!("list --dir other {INDEX}"))["jobs"],
        json!([])
    );
}
