//! The packaged MailProg and EpilogSlurmctld, run as slurmctld runs them. The mailer only writes files.

mod common;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Output};

use common::records::{archive, job, store};
use common::{Scratch, text};
use steptally_core::record::{Outcome, Record, Writer};
use steptally_linux::clock::unix_ms;

const SUBJECT: &str = "Slurm Job_id=1 Name=align Ended, Run time 01:00:00, COMPLETED, ExitCode 0";
const MAILER: &str = "printf '%s\\n' \"$@\" >arguments; cat >body";

struct Site(Scratch);

impl Site {
    fn with(records: impl IntoIterator<Item = Record>) -> Self {
        let site = Self(archive(records));
        for folder in ["lib/steptally", "bin", "records"] {
            fs::create_dir_all(site.0.path(folder)).unwrap();
        }
        let packaged = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging/lib/steptally");
        // cp, as a file that this process has open for writing cannot be run while another test forks.
        let copy = format!("cp {packaged}/* lib/steptally");
        assert!(site.0.shell(&copy).status().unwrap().success());
        symlink(
            env!("CARGO_BIN_EXE_steptally"),
            site.0.path("bin/steptally"),
        )
        .unwrap();
        site.put_script("mailer", MAILER);
        site.set("MAIL_WAIT=0");
        site
    }

    fn set(&self, more: &str) {
        let [conf, dir, log, mailer] = ["site/slurm.conf", "records", "log", "mailer"]
            .map(|it| self.0.path(it).display().to_string());
        let lines = format!("SLURM_CONF={conf}\nDIR={dir}\nLOG={log}\nMAILER={mailer}\n{more}");
        fs::write(self.0.path("settings"), lines).unwrap();
    }

    fn put_script(&self, name: &str, body: &str) {
        let _ = fs::remove_file(self.0.path(name));
        let mut put = self.0.shell(r#"printf '#!/bin/sh\n%s\n' "$1" >"$0""#);
        assert!(put.args([name, body]).status().unwrap().success());
        fs::set_permissions(self.0.path(name), PermissionsExt::from_mode(0o755)).unwrap();
    }

    /// With slurmctld's variables, among which is no PATH.
    fn command(&self, script: &str) -> Command {
        let mut command = Command::new(self.0.path("lib/steptally").join(script));
        command.current_dir(self.0.path("")).env_clear().envs([
            ("SLURM_CLUSTER_NAME", "hive"),
            ("SLURM_JOB_ID", "1"),
            (
                "SLURM_JOB_UID",
                &rustix::process::geteuid().as_raw().to_string(),
            ),
            ("SLURM_JOB_NODELIST", "n1"),
            ("SLURM_JOB_STATE", "COMPLETED"),
            ("SLURM_JOB_MAIL_TYPE", "Ended"),
        ]);
        command.env("STEPTALLY_SETTINGS", self.0.path("settings"));
        command
    }

    fn send(&self, subject: &str, recipient: &str, changes: &[(&str, &str)]) -> Output {
        let _ = fs::remove_file(self.0.path("arguments"));
        let mut command = self.command("mail");
        command
            .args(["-s", subject, recipient])
            .envs(changes.iter().copied());
        command.output().unwrap()
    }

    /// The body of a mail that went out with Slurm's own arguments.
    fn body(&self, changes: &[(&str, &str)]) -> String {
        let output = self.send(SUBJECT, "ann@example.invalid", changes);
        assert!(output.status.success(), "{output:?}");
        assert_eq!(
            self.read("arguments"),
            format!("-s\n{SUBJECT}\nann@example.invalid\n")
        );
        self.read("body")
    }

    /// What a detached process writes to the FIFO `pipe`, or nothing if it never does.
    fn await_pipe(&self) -> String {
        common::text(
            &self
                .0
                .shell("timeout 120 cat pipe")
                .output()
                .unwrap()
                .stdout,
        )
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path(name)).unwrap_or_default()
    }
}

fn just_ended(name: &str) -> Record {
    Record {
        started_ms: unix_ms() - 3_600_000,
        ..job(1, name, 2)
    }
}

fn checkpoint(of: &Record) -> Record {
    let writer = Writer {
        pid_space: "another node".into(),
        expires_ms: u64::MAX,
        ..Writer::default()
    };
    Record {
        outcome: Outcome::Running,
        writer: Some(writer),
        ..of.clone()
    }
}

#[test]
fn the_mail_has_the_summary_and_the_advice() {
    let site = Site::with([just_ended("align")]);
    let body = site.body(&[]);
    assert!(
        body.starts_with("Job 1 (align): completed after 1:00:00\n"),
        "{body}"
    );
    for phrase in [
        "peak memory 2 GiB, 25% of the 8 GiB",
        "1.0 of 4 CPUs busy",
        "\n  #SBATCH --mem=",
    ] {
        assert!(body.contains(phrase), "{phrase}: {body}");
    }
    assert_eq!(site.read("log"), "");
}

#[test]
fn settings_work_as_people_write_them_and_a_slip_is_logged() {
    let site = Site::with([just_ended("align")]);
    let clean = site.read("settings");
    let each_line = |form: &str| {
        let pairs = clean.lines().filter_map(|it| it.split_once('='));
        String::from_iter(pairs.map(|(key, value)| {
            form.replace('K', "\0")
                .replacen('V', value, 1)
                .replace('\0', key)
        }))
    };
    let forms = [
        "\u{feff}K=V\r\n",
        "K=\"V\"\n",
        "  export K = 'V'  # why\n\n",
        "K=V \nMAILER=\n# K=x\n",
    ];
    for form in forms {
        fs::write(site.0.path("settings"), each_line(form)).unwrap();
        assert!(site.body(&[]).contains("peak memory"), "{form}");
    }
    fs::write(
        site.0.path("settings"),
        clean + "\nit's a slip (\nMAILER=/no/such\nMAIL_WAIT=*\n",
    )
    .unwrap();
    assert!(site.body(&[]).contains("peak memory"));
    assert!(
        site.read("log")
            .ends_with("bad value: it's a slip ( MAILER MAIL_WAIT\n"),
        "{}",
        site.read("log")
    );
}

#[test]
fn other_mails_pass_through() {
    let site = Site::with([just_ended("align")]);
    for kind in ["Began", "Requeued", "Reached 90% of time limit", ""] {
        assert_eq!(site.body(&[("SLURM_JOB_MAIL_TYPE", kind)]), "");
    }
}

#[test]
fn the_plain_mail_goes_if_the_command_is_missing_crashes_or_hangs() {
    let site = Site::with([just_ended("align")]);
    fs::remove_file(site.0.path("bin/steptally")).unwrap();
    assert_eq!(site.body(&[]), "");
    for script in ["echo half; exit 101", "echo half; trap '' TERM; sleep 600"] {
        site.put_script("bin/steptally", script);
        assert_eq!(site.body(&[]), "");
    }
    let log = site.read("log");
    for status in [127, 101, 137] {
        assert!(
            log.contains(&format!("ended with status {status}")),
            "{log}"
        );
    }
}

#[test]
fn the_plain_mail_goes_without_a_temporary_folder_and_a_mailers_failure_is_slurms_to_log() {
    let site = Site::with([just_ended("align")]);
    assert_eq!(site.body(&[("TMPDIR", "/dev/null")]), "");
    site.put_script("mailer", "echo no route; exit 3");
    let output = site.send(SUBJECT, "ann", &[]);
    assert_eq!(
        (output.status.code(), text(&output.stdout)),
        (Some(3), "no route\n".into())
    );
}

#[test]
fn only_the_end_of_this_run_of_this_users_job_is_told() {
    let site = Site::with([just_ended("align")]);
    let others = [("SLURM_JOB_UID", "4321"), ("SLURM_CLUSTER_NAME", "other")];
    for change in others {
        assert_eq!(site.body(&[change]), "", "{change:?}");
    }
    let requeued = [
        ("SLURM_JOB_RESTART_COUNT", "1"),
        ("SLURM_JOB_STATE", "CANCELLED"),
    ];
    assert_eq!(site.body(&requeued), "");
    assert_ne!(site.body(&requeued[..1]), "");
    assert_eq!(
        site.read("log")
            .matches("no record of its end has arrived")
            .count(),
        3
    );
    assert_eq!(Site::with([job(1, "long ago", 2)]).body(&[]), "");
    assert_eq!(Site::with([checkpoint(&just_ended("align"))]).body(&[]), "");
}

#[test]
fn a_late_record_is_waited_for() {
    let record = just_ended("align");
    let site = Site::with([checkpoint(&record)]);
    site.set("MAIL_WAIT=80");
    // Each look names this file on stderr the first time, which tells the test that it has looked.
    let path = store(&site.0, &checkpoint(&record));
    fs::write(path.with_file_name("n2.jsonl"), "not a record\n").unwrap();
    let temporary = site.0.path("home");
    fs::create_dir(&temporary).unwrap();
    let body = std::thread::scope(|scope| {
        let mail = scope.spawn(|| site.body(&[("TMPDIR", temporary.to_str().unwrap())]));
        let has_looked = |it: &std::path::PathBuf| {
            fs::read_to_string(it).is_ok_and(|it| it.contains("n2.jsonl"))
        };
        while !mail.is_finished() && !common::files_under(&temporary).iter().any(has_looked) {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        store(&site.0, &record);
        mail.join().unwrap()
    });
    assert!(body.contains("completed after 1:00:00"), "{body}");
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
}

#[test]
fn job_text_becomes_no_header_option_or_escape() {
    let name = format!("{} ~!id\n~!id\n.\nBcc: é", "x".repeat(70));
    let site = Site::with([just_ended(&name)]);
    assert!(
        site.send("Slurm Job_id=1 Name=$(id)\r\nBcc: b", "ann", &[])
            .status
            .success()
    );
    assert_eq!(
        site.read("arguments"),
        "-s\nSlurm Job_id=1 Name=$(id)  Bcc: b\nann\n"
    );
    let body = site.read("body");
    assert!(
        body.is_ascii() && body.contains("\n  ~!id\\x0a~!id"),
        "{body}"
    );
    assert!(!body.lines().any(|it| it.starts_with(['~', '.'])), "{body}");
    for recipient in ["-Sx=y", "ann,-f", "|cat", "./file", "ann\nBcc: b"] {
        let output = site.send(SUBJECT, recipient, &[("SLURM_JOB_MAIL_TYPE", "Began")]);
        assert!(
            text(&output.stderr).contains("no mail for job 1"),
            "{output:?}"
        );
        assert_eq!(site.read("arguments"), "");
    }
}

/// The stand-in cannot end until the test reads the pipe, which it does only after the epilog's exit.
#[test]
fn the_epilog_does_not_wait_and_names_one_task_or_component() {
    let site = Site::with([]);
    assert!(site.0.shell("mkfifo pipe").status().unwrap().success());
    site.put_script("bin/steptally", r#"echo "$*" >pipe"#);
    let array = [("SLURM_ARRAY_JOB_ID", "1"), ("SLURM_ARRAY_TASK_ID", "7")];
    let component = [("SLURM_HET_JOB_ID", "1"), ("SLURM_HET_JOB_OFFSET", "0")];
    for (variables, id) in [(&[][..], "1"), (&array, "1_7"), (&component, "1+0")] {
        let mut epilog = site.command("jobstats-epilog");
        assert!(
            epilog
                .envs(variables.iter().copied())
                .output()
                .unwrap()
                .status
                .success()
        );
        let arguments = site.await_pipe();
        assert!(arguments.ends_with(&format!(" -- {id}\n")), "{arguments}");
    }
}

#[test]
fn without_the_command_the_epilog_succeeds_and_tells_syslog() {
    let site = Site::with([]);
    assert!(site.0.shell("mkfifo pipe").status().unwrap().success());
    site.put_script(
        "bin/logger",
        r#"case $* in *status*) echo "$*" >pipe ;; esac"#,
    );
    site.set(&format!("LOG=\nSLURM_BIN={}", site.0.path("bin").display()));
    fs::remove_file(site.0.path("bin/steptally")).unwrap();
    assert!(site.command("jobstats-epilog").status().unwrap().success());
    let said = "-t steptally -- nothing is stored for job 1: the command ended with status 127\n";
    assert_eq!(site.await_pipe(), said);
}
