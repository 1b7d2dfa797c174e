//! Where a job's steps on one node see each other's memory.
//!
//! Each step has a state file and a FIFO in the job's folder. A byte in the FIFO asks it for a
//! fresh sample, and a FIFO that nobody reads shows that the step is dead. No step waits.
//! A step that counts shared memory also has a list of claims there, which all jobs' steps read.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, mknodat};
use steptally_accounting::siblings::{Publication, Sibling};

use crate::sys::with_steady_identity;

/// One step that takes part. Its files are named after it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Participant {
    pub step: String,
    pub started_ms: u64,
    pub pid: u32,
}

impl Participant {
    pub fn name(&self) -> String {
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
pub struct SiblingExchange {
    folder: PathBuf,
    member: String,
    fifo: File,
    job_lock: Option<File>,
}

impl SiblingExchange {
    /// Also says whether any other step is there.
    pub fn join(folder: &Path, who: &Participant) -> io::Result<(Self, bool)> {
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
        let exchange = Self {
            folder: folder.to_owned(),
            member,
            fifo,
            job_lock: None,
        };
        let others = exchange.others("wake");
        // A step that has been alone so far has published nothing.
        for other in others
            .iter()
            .filter(|it| !exchange.file(it, "state").exists())
        {
            wake(&exchange.file(other, "wake"));
        }
        Ok((exchange, !others.is_empty()))
    }

    /// Readable when a sibling asks for a fresh sample.
    pub fn questions(&self) -> BorrowedFd<'_> {
        self.fifo.as_fd()
    }

    pub fn clear_questions(&mut self) {
        let _ = self.fifo.read(&mut [0; 4096]);
    }

    pub fn claims(&self) -> Claims {
        Claims {
            folder: self.folder.clone(),
            member: self.member.clone(),
        }
    }

    /// Publishes our state and reads the others'. A dead step's is removed after `retention_ns`.
    pub fn exchange(&self, own: &Publication, retention_ns: u64) -> Vec<Sibling> {
        let text = serde_json::to_vec(own).unwrap_or_default();
        let _ = replace(&self.file(&self.member, "state"), &text);
        let read = |member: &String| {
            let text = fs::read(self.file(member, "state")).unwrap_or_default();
            let publication: Publication = serde_json::from_slice(&text).unwrap_or_default();
            let is_live = is_listening(&self.file(member, "wake")).is_some();
            if !is_live && publication.at_ns < own.at_ns.saturating_sub(retention_ns) {
                for kind in ["claims", "state", "wake"] {
                    let _ = fs::remove_file(self.file(member, kind));
                }
            }
            Sibling {
                is_live,
                publication,
            }
        };
        self.others("state").iter().map(read).collect()
    }

    pub fn wake_siblings(&self) {
        for member in self.others("wake") {
            wake(&self.file(&member, "wake"));
        }
    }

    /// Whether no other step is acting on the job's limit. With `keep`, none will until we leave.
    pub fn try_job_lock(&mut self, keep: bool) -> bool {
        let lock = private_file().open(self.folder.join("verdict.lock")).ok();
        let lock = lock.filter(|it| it.try_lock().is_ok());
        let is_free = lock.is_some();
        self.job_lock = lock.filter(|_| keep);
        is_free
    }

    /// Our state stays a while, for siblings that have yet to sample the time that it covers.
    pub fn leave(&mut self) {
        let _ = fs::remove_file(self.file(&self.member, "wake"));
        let _ = fs::remove_file(self.file(&self.member, "claims"));
        self.job_lock = None;
    }

    fn file(&self, member: &str, kind: &str) -> PathBuf {
        self.folder.join(format!("{member}.{kind}"))
    }

    fn others(&self, kind: &'static str) -> Vec<String> {
        members(&self.folder, kind)
            .filter(|member| *member != self.member)
            .collect()
    }
}

pub fn live_members(folder: &Path) -> impl Iterator<Item = Participant> {
    members(folder, "wake")
        .filter(|member| is_listening(&folder.join(format!("{member}.wake"))).is_some())
        .filter_map(|name| Participant::from_name(&name))
}

fn members(folder: &Path, kind: &'static str) -> impl Iterator<Item = String> + use<> {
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
    let mut draft = path.as_os_str().to_owned();
    draft.push(".new");
    private_file().open(&draft)?.write_all(content)?;
    fs::rename(draft, path)
}

/// Where a step lists the shared memory that it counts, so that the node's steps count it once.
#[derive(Debug, Clone)]
pub struct Claims {
    folder: PathBuf,
    member: String,
}

/// Another live step's list.
#[derive(Debug, PartialEq, Eq)]
pub struct ClaimList {
    pub text: Vec<u8>,
    /// It is a step of the same job.
    pub is_sibling: bool,
    /// Of any two steps, this is true of one.
    pub wins_ties: bool,
}

impl Claims {
    pub fn publish(&self, text: &[u8]) -> io::Result<()> {
        with_steady_identity(|| replace(&self.folder.join(format!("{}.claims", self.member)), text))
    }

    /// The jobs' folders are side by side.
    pub fn others(&self) -> Vec<ClaimList> {
        let of_job = |folder: PathBuf| {
            members(&folder, "claims").filter_map(move |member| {
                let order = (&folder, &member).cmp(&(&self.folder, &self.member));
                is_listening(&folder.join(format!("{member}.wake"))).filter(|_| order.is_ne())?;
                Some(ClaimList {
                    text: fs::read(folder.join(format!("{member}.claims"))).ok()?,
                    is_sibling: folder == self.folder,
                    wins_ties: order.is_lt(),
                })
            })
        };
        with_steady_identity(|| {
            let entries = self.folder.parent().and_then(|it| fs::read_dir(it).ok());
            let jobs = (entries.into_iter().flatten().flatten())
                .filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
            jobs.flat_map(|it| of_job(it.path())).collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(folder: &Path, step: &str) -> (SiblingExchange, Publication) {
        let who = Participant {
            step: step.into(),
            started_ms: 1,
            pid: 1,
        };
        let (exchange, has_siblings) = SiblingExchange::join(folder, &who).unwrap();
        assert_eq!(has_siblings, step != "0");
        let mut publication = Publication::default();
        publication.member = who.name();
        (exchange, publication)
    }

    #[test]
    fn steps_hear_each_other_and_a_dead_one_loses_its_state() {
        let folder = tempfile::tempdir().unwrap();
        let ((mut first, firsts), (mut second, mut seconds)) =
            (join(folder.path(), "0"), join(folder.path(), "1"));
        assert_eq!(first.exchange(&firsts, 10), []);
        let heard = |is_live| {
            [Sibling {
                is_live,
                publication: firsts.clone(),
            }]
        };
        assert_eq!(second.exchange(&seconds, 10), heard(true));
        assert!(first.try_job_lock(true) && !second.try_job_lock(false));

        drop(first);
        seconds.at_ns = 11;
        assert_eq!(second.exchange(&seconds, 10), heard(false));
        assert_eq!(second.exchange(&seconds, 10), []);
    }

    #[test]
    fn the_live_steps_of_all_jobs_read_each_others_claims() {
        let node = tempfile::tempdir().unwrap();
        let [one, other] = ["7", "8"].map(|job| node.path().join(job));
        let steps = [(&one, "0"), (&one, "1"), (&other, "0")].map(|(folder, step)| {
            fs::create_dir_all(folder).unwrap();
            let (exchange, _) = join(folder, step);
            exchange.claims().publish(step.as_bytes()).unwrap();
            exchange
        });
        let [first, second, mut neighbour] = steps;
        let heard = || {
            let lists = second.claims().others().into_iter();
            let mut lists: Vec<_> = lists
                .map(|it| (it.is_sibling, it.wins_ties, it.text))
                .collect();
            lists.sort();
            lists
        };
        assert_eq!(
            heard(),
            [(false, false, b"0".into()), (true, true, b"0".into())]
        );
        drop(first);
        neighbour.leave();
        assert_eq!(heard(), []);
    }
}
