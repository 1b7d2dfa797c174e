//! Where a job's steps on one node see each other's memory.
//!
//! Each step has a state file and a FIFO in the job's folder. A byte in the FIFO asks it for a
//! fresh sample, and a FIFO that nobody reads shows that the step is dead. No step waits.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde::{Deserialize, Serialize};
use steptally_accounting::guard::Siblings;
use steptally_accounting::memory::Interval;
use steptally_accounting::overlap::{History, Joint, joint_peak};
use steptally_accounting::steady::LONGEST_POSTPONEMENT_NS;
use steptally_core::bounds::Bounds;
use steptally_core::units::SECOND_NS;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct State {
    member: String,
    step: String,
    at_ns: u64,
    level: Bounds,
    history: History,
}

/// One step on the board. Its files are named after it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub step: String,
    pub started_ms: u64,
    pub pid: u32,
}

impl Member {
    fn name(&self) -> String {
        format!("{}.{}.{}", self.step, self.started_ms, self.pid)
    }

    fn from_name(name: &str) -> Option<Self> {
        let mut parts = name.rsplitn(3, '.');
        Some(Self {
            pid: parts.next()?.parse().ok()?,
            started_ms: parts.next()?.parse().ok()?,
            step: parts.next()?.into(),
        })
    }
}

#[derive(Debug)]
pub struct Board {
    folder: PathBuf,
    fifo: File,
    state: State,
    /// How much of the past the slowest sibling may still need.
    memory_ns: u64,
    /// A step that is alone writes nothing. A newcomer wakes it.
    has_company: bool,
    published: (u64, Bounds),
    siblings: Siblings,
    verdict_lock: Option<File>,
    pub job: Joint,
    pub same_step: Joint,
}

impl Board {
    pub fn join(folder: &Path, who: &Member, interval_ns: u64, now_ns: u64) -> io::Result<Self> {
        let member = who.name();
        let (unready, ready) = (
            folder.join(format!("{member}.new")),
            folder.join(format!("{member}.wake")),
        );
        mknodat(CWD, &unready, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
        // Open for writing too, so that it never reads as closed.
        let fifo = OpenOptions::new()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(&unready)?;
        fs::rename(unready, ready)?;
        let mut board = Self {
            folder: folder.to_owned(),
            fifo,
            state: State {
                member,
                step: who.step.clone(),
                at_ns: now_ns,
                ..State::default()
            },
            memory_ns: (3 * interval_ns).max(LONGEST_POSTPONEMENT_NS) + 2 * SECOND_NS,
            has_company: false,
            published: (0, Bounds::default()),
            siblings: Siblings::default(),
            verdict_lock: None,
            job: Joint::default(),
            same_step: Joint::default(),
        };
        for other in board.others("wake") {
            board.has_company = true;
            if !board.file(&other, "state").exists() {
                wake(&board.file(&other, "wake"));
            }
        }
        Ok(board)
    }

    /// Readable when a sibling asks for a fresh sample.
    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.fifo.as_fd()
    }

    /// The next sample is published at once.
    pub fn answer(&mut self) {
        let _ = self.fifo.read(&mut [0; 4096]);
        (self.has_company, self.published.0) = (true, 0);
    }

    pub fn claims(&self) -> Claims {
        Claims {
            folder: self.folder.clone(),
            member: self.state.member.clone(),
        }
    }

    pub fn siblings(&self) -> Siblings {
        self.siblings
    }

    /// Siblings may kill for our lower bound, so it leaves out what is only presumed to be ours.
    pub fn note(
        &mut self,
        at_ns: u64,
        interval: &Interval,
        rss_sum_bytes: u64,
        presumed_bytes: u64,
    ) {
        let state = &mut self.state;
        state
            .history
            .push((state.at_ns, at_ns), interval, rss_sum_bytes);
        state
            .history
            .forget_before(at_ns.saturating_sub(self.memory_ns));
        state.level = Bounds::new(
            interval.reached.min.saturating_sub(presumed_bytes),
            interval.level.best,
            interval.level.max,
        );
        state.at_ns = at_ns;
    }

    /// Whether `gap_ns` has passed, or our level has moved by `step_bytes`, since we last told.
    pub fn is_due(&self, gap_ns: u64, step_bytes: u64) -> bool {
        let (at_ns, level) = self.published;
        self.has_company
            && (self.state.at_ns >= at_ns + gap_ns
                || level.min.abs_diff(self.state.level.min) > step_bytes)
    }

    /// Publishes our state and reads the others'.
    pub fn exchange(&mut self) {
        if !self.has_company {
            return;
        }
        let own = &self.state;
        let _ = replace(
            &self.file(&own.member, "state"),
            &serde_json::to_vec(own).unwrap_or_default(),
        );
        self.published = (own.at_ns, own.level);

        let mut siblings = Siblings {
            we_are_largest: true,
            ..Siblings::default()
        };
        let mut states = Vec::new();
        for member in self.others("state") {
            let text = fs::read(self.file(&member, "state")).unwrap_or_default();
            let state: State = serde_json::from_slice(&text).unwrap_or_default();
            if is_listening(&self.file(&member, "wake")).is_some() {
                siblings.min_bytes += state.level.min;
                siblings.oldest_ns = Some(state.at_ns.min(siblings.oldest_ns.unwrap_or(u64::MAX)));
                siblings.we_are_largest &=
                    (own.level.min, &own.member) > (state.level.min, &state.member);
            } else if state.at_ns + self.memory_ns < own.at_ns {
                let _ = fs::remove_file(self.file(&member, "state"));
                let _ = fs::remove_file(self.file(&member, "wake"));
            }
            states.push(state);
        }
        self.siblings = siblings;
        let all = || states.iter().chain([own]);
        self.job = self.job.higher(joint_peak(all().map(|it| &it.history)));
        if states.iter().any(|it| it.step == own.step) {
            let ranks = all().filter(|it| it.step == own.step).map(|it| &it.history);
            self.same_step = self.same_step.higher(joint_peak(ranks));
        }
    }

    pub fn wake_siblings(&self) {
        for member in self.others("wake") {
            wake(&self.file(&member, "wake"));
        }
    }

    /// Whether no other step is acting on the job's limit. With `keep`, none will until we leave.
    pub fn try_verdict(&mut self, keep: bool) -> bool {
        let lock = private_file().open(self.folder.join("verdict.lock")).ok();
        let lock = lock.filter(|it| it.try_lock().is_ok());
        let is_free = lock.is_some();
        self.verdict_lock = lock.filter(|_| keep);
        is_free
    }

    /// Our state stays a while, for siblings that have yet to sample the time that it covers.
    pub fn leave(&mut self) {
        self.exchange();
        let _ = fs::remove_file(self.file(&self.state.member, "wake"));
        self.verdict_lock = None;
    }

    fn file(&self, member: &str, kind: &str) -> PathBuf {
        self.folder.join(format!("{member}.{kind}"))
    }

    fn others(&self, kind: &str) -> Vec<String> {
        members(&self.folder, kind)
            .filter(|member| *member != self.state.member)
            .collect()
    }
}

pub fn live_members(folder: &Path) -> impl Iterator<Item = Member> {
    members(folder, "wake")
        .filter(|member| is_listening(&folder.join(format!("{member}.wake"))).is_some())
        .filter_map(|name| Member::from_name(&name))
}

fn members(folder: &Path, kind: &str) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(move |it| {
        Some(
            it.file_name()
                .to_str()?
                .strip_suffix(kind)?
                .strip_suffix('.')?
                .to_owned(),
        )
    })
}

fn is_listening(fifo: &Path) -> Option<File> {
    OpenOptions::new()
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(fifo)
        .ok()
}

fn wake(fifo: &Path) {
    if let Some(mut fifo) = is_listening(fifo) {
        let _ = fifo.write(&[0]);
    }
}

pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o600);
    options
}

fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    private_file().open(&draft)?.write_all(content)?;
    fs::rename(draft, path)
}

/// Gives each shared memory object to one live step, so that the job counts it once.
#[derive(Debug, Clone)]
pub struct Claims {
    folder: PathBuf,
    member: String,
}

impl Claims {
    pub fn claim(&self, object: &str) -> bool {
        let path = self.path(object);
        let own = format!("{}.wake", self.member);
        let take = || std::os::unix::fs::symlink(&own, &path);
        match take() {
            // The link leads to the claimant's FIFO.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                fs::read_link(&path).is_ok_and(|it| it == Path::new(&own))
                    || is_listening(&path).is_none()
                        && fs::remove_file(&path).and_then(|()| take()).is_ok()
            }
            _ => true,
        }
    }

    pub fn release(&self, object: &str) {
        let _ = fs::remove_file(self.path(object));
    }

    fn path(&self, object: &str) -> PathBuf {
        self.folder.join(format!("{object}.claim"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(folder: &Path, step: &str, bytes: u64, presumed_bytes: u64) -> Board {
        let member = Member {
            step: step.into(),
            started_ms: 1,
            pid: 1,
        };
        let mut board = Board::join(folder, &member, SECOND_NS, 0).unwrap();
        let level = Bounds::exact(bytes);
        board.note(
            SECOND_NS,
            &Interval {
                level,
                held: level,
                reached: level,
                ..Interval::default()
            },
            bytes,
            presumed_bytes,
        );
        board
    }

    #[test]
    fn memory_that_may_be_anothers_counts_against_no_sibling() {
        let folder = tempfile::tempdir().unwrap();
        let mut first = holding(folder.path(), "0", 300, 250);
        let mut second = holding(folder.path(), "1", 200, 0);
        first.answer();
        first.exchange();
        second.exchange();
        first.exchange();
        assert_eq!(second.siblings().min_bytes, 50);
        assert!(second.siblings().we_are_largest && !first.siblings().we_are_largest);
    }

    #[test]
    fn siblings_add_up_and_a_dead_one_counts_against_nobody() {
        let folder = tempfile::tempdir().unwrap();
        let (mut first, mut second) = (
            holding(folder.path(), "0", 300, 0),
            holding(folder.path(), "1", 200, 0),
        );
        first.answer();
        first.exchange();
        second.exchange();
        assert_eq!(second.job.peak, Bounds::exact(500));
        assert_eq!(
            (
                second.siblings().min_bytes,
                second.siblings().we_are_largest
            ),
            (300, false)
        );
        assert!(first.claims().claim("segment") && !second.claims().claim("segment"));
        assert!(first.claims().claim("segment"), "a claimant keeps its own");
        assert!(first.try_verdict(true) && !second.try_verdict(false));

        drop(first);
        // Another test's fork may hold the descriptors until its exec.
        while live_members(folder.path()).count() > 1 {
            std::thread::yield_now();
        }
        second.exchange();
        assert_eq!(
            (second.siblings().min_bytes, second.siblings().oldest_ns),
            (0, None)
        );
        assert!(second.claims().claim("segment"));
    }
}
