//! What the store does with files past its limits, and with folders of another owner.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;

use steptally_core::record::{FORMAT, Job, Outcome, Record};
use steptally_core::units::MIB;
use steptally_store::{Archive, Found, Owner, Refusal, Spool, StoreError};
use tempfile::TempDir;

struct Store {
    scratch: TempDir,
    archive: Archive,
    job: Job,
}

impl Store {
    fn of(uid: u32) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        fs::set_permissions(&scratch, PermissionsExt::from_mode(0o755)).unwrap();
        let root = scratch.path().join("records");
        let job = Job {
            cluster: "hive".into(),
            job_id: 1,
            uid,
            gid: Some(rustix::process::getegid().as_raw()),
            ..Job::default()
        };
        let archive = Archive { root };
        Self {
            scratch,
            archive,
            job,
        }
    }

    fn new() -> Self {
        Self::of(rustix::process::geteuid().as_raw())
    }

    fn record(&self, step: &str) -> Record {
        Record {
            format: FORMAT,
            job: self.job.clone(),
            step: step.into(),
            node: "n1".into(),
            outcome: Outcome::Completed,
            ..Record::default()
        }
    }

    fn merge(&self, record: Record) -> PathBuf {
        let path = self.archive.path_of(&record);
        self.archive.merge(Owner::of(&self.job), &[record]).unwrap();
        path
    }

    /// The steps and the notes of the summary's report.
    fn summary(&self) -> Result<(Vec<String>, String), StoreError> {
        let owner = Owner::of(&self.job);
        let mut reports = (self.archive).summarise_as(owner, &self.job, |mut found| {
            let records = std::mem::take(&mut found.records);
            found.reports(records)
        })?;
        let report = reports.pop().unwrap();
        let steps = report.steps.into_iter().map(|it| it.step);
        Ok((steps.collect(), report.notes.concat()))
    }
}

fn hole(path: PathBuf, bytes: u64) {
    let file = File::options().create(true).append(true).open(path);
    file.unwrap().set_len(bytes).unwrap();
}

#[test]
fn lines_past_the_limits_stay_in_their_file_unparsed_beside_real_ones() {
    let crowded = format!(r#"{{"format":1,"tasks":[{}{{}}]}}"#, "{},".repeat(1 << 20));
    for (forged, limit) in [
        (crowded, "250000 objects"),
        ("x".repeat(17 << 20), "16 MiB"),
    ] {
        let store = Store::new();
        let path = store.merge(store.record("0"));
        let before = fs::read_to_string(&path).unwrap() + &forged;
        fs::write(&path, &before).unwrap();
        store.merge(store.record("1"));
        // After the line that is too long, the file is full.
        let next = fs::read_to_string(path.with_file_name("n1+1.jsonl"));
        let after = fs::read_to_string(&path).unwrap()
            + &next.map_or(String::new(), |it| format!("\n{it}"));
        assert!(after == before + "\n" + &store.record("1").to_line());
        let (steps, notes) = store.summary().unwrap();
        assert_eq!(steps, ["0", "1"]);
        assert!(notes.contains("may lack part") && notes.contains(limit));
    }
}

#[test]
fn a_full_file_is_left_alone_and_the_next_one_takes_over() {
    for bytes in [16 * MIB - 10, 1 << 36] {
        let store = Store::new();
        let path = store.merge(store.record("0"));
        hole(path.clone(), bytes);
        store.merge(store.record("1"));
        store.merge(store.record("2"));
        assert_eq!(path.metadata().unwrap().len(), bytes);
        let next = fs::read_to_string(path.with_file_name("n1+1.jsonl")).unwrap();
        assert_eq!(
            next,
            ["1", "2"].map(|it| store.record(it).to_line()).concat()
        );
    }
}

#[test]
fn a_checkpoint_never_replaces_a_later_one() {
    let store = Store::new();
    let at = |elapsed_seconds, outcome| Record {
        elapsed_seconds,
        outcome,
        ..store.record("0")
    };
    store.merge(at(1.0, Outcome::Running));
    store.merge(at(2.0, Outcome::Failed));
    let path = store.merge(at(3.0, Outcome::Running));
    let stored = fs::read_to_string(path).unwrap();
    assert_eq!(stored, at(2.0, Outcome::Failed).to_line());
}

#[test]
fn a_summary_is_of_the_whole_job_or_is_refused_with_the_limit() {
    let limit_bytes = 128 * MIB;
    let store = Store::new();
    let other = store.merge(store.record("0")).with_file_name("n2.jsonl");
    hole(other.clone(), limit_bytes);
    let error = store.summary().unwrap_err();
    assert_eq!(error.refusal(), Some(Refusal::LargeJob { limit_bytes }));
    assert!(error.to_string().contains("128 MiB"), "{error}");

    // Each line is within the limits, and is 70 times as large once parsed.
    let points = format!(r#""timeline":[{}{{}}]"#, "{},".repeat(100_000));
    let line = store.record("1").to_line();
    fs::write(other, line.replace(r#""timeline":[]"#, &points).repeat(10)).unwrap();
    let refusal = store.summary().unwrap_err().refusal();
    assert_eq!(refusal, Some(Refusal::HeavyJob { limit_bytes }));
}

#[test]
fn a_forged_file_in_the_spool_holds_up_no_real_record() {
    let store = Store::new();
    let state = store.scratch.path().join("state");
    let spool = Spool::new(&state, "hive", "n1");
    let folder = spool.enter(1).unwrap();
    folder.checkpoint(&store.record("0")).unwrap();
    let crowded = format!(r#"{{"format":1,"tasks":[{}{{}}]}}"#, "{},".repeat(1 << 20));
    fs::write(spool.job_path(1).join("forged.jsonl"), crowded).unwrap();
    let mut found = Found::default();
    Spool::find(&state, 1, &mut found);
    assert_eq!(found.records.len(), 1);
    let refusal = Refusal::CrowdedLine { line: 1 };
    assert_eq!(found.problems[0].refusal(), Some(refusal));
    folder.deliver(&store.archive).unwrap();
    assert_eq!(store.summary().unwrap().0, ["0"]);
}

#[test]
fn a_folder_of_another_owner_is_named_at_any_depth() {
    const USER: u32 = 61234;
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: needs root");
    }
    // The job's folder, its thousand's, its cluster's and its user's.
    for depth in 1..=4 {
        let store = Store::of(USER);
        let path = store.merge(store.record("0"));
        let restored = path.ancestors().nth(depth).unwrap();
        chown(restored, Some(0), None).unwrap();
        let owner = Owner::of(&store.job);
        let mut errors = vec![
            store
                .archive
                .merge(owner, &[store.record("1")])
                .unwrap_err(),
        ];
        errors.extend(store.summary().err());
        for bucket in store.archive.buckets_as_owner(USER).unwrap() {
            let pruned = bucket.prune(u64::MAX, false, |it| errors.extend(it.err()));
            errors.extend(pruned.err());
        }
        assert_eq!(errors.len(), 3, "{errors:?}");
        for error in errors {
            let (owner, expected) = (0, USER);
            assert_eq!(
                error.refusal(),
                Some(Refusal::OtherOwner { owner, expected })
            );
            assert_eq!(error.path, restored);
        }
        assert!(path.exists());
    }
}
