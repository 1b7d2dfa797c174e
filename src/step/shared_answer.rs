//! One answer from slurmctld for all of a job's steps on a node, kept in the job's folder.
//!
//! The folder can outlast a run of the job, and a requeued job may ask for other memory. So the
//! answer counts only while a live step holds a shared lock on it. No user can open these files.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use steptally_linux::siblings::private_file;

#[derive(Debug)]
pub struct SharedAnswer {
    /// Whoever locks it may ask, so steps that start together ask once.
    turn: File,
    answer: File,
}

impl SharedAnswer {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let open = |name| (private_file().read(true).truncate(false)).open(folder.join(name));
        Ok(Self {
            turn: open("request.lock")?,
            answer: open("request")?,
        })
    }

    /// A live step's answer, or else that of `ask`. It then stands for as long as `self` does.
    pub fn get_or_ask(&self, ask: impl FnOnce() -> Option<u64>) -> Option<u64> {
        if self.turn.lock().is_err() {
            return ask();
        }
        let answer = match self.answer.try_lock() {
            Ok(()) => {
                let answer = ask();
                let write = |it: u64| self.answer.write_all_at(&it.to_ne_bytes(), 0).is_ok();
                let _ = self.answer.unlock();
                if answer.is_some_and(write) {
                    let _ = self.answer.lock_shared();
                }
                answer
            }
            Err(std::fs::TryLockError::WouldBlock) => self.read().or_else(ask),
            Err(_) => ask(),
        };
        let _ = self.turn.unlock();
        answer
    }

    fn read(&self) -> Option<u64> {
        let mut bytes = [0; 8];
        self.answer.try_lock_shared().ok()?;
        self.answer.read_exact_at(&mut bytes, 0).ok()?;
        Some(u64::from_ne_bytes(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_stands_only_while_a_step_that_has_it_lives() {
        let folder = tempfile::tempdir().unwrap();
        let [first, second, third, requeued, unanswered] =
            [(); 5].map(|()| SharedAnswer::open(folder.path()).unwrap());
        let never = || panic!("slurmctld was asked again");
        assert_eq!(first.get_or_ask(|| Some(100)), Some(100));
        assert_eq!(second.get_or_ask(never), Some(100));
        drop(first);
        assert_eq!(third.get_or_ask(never), Some(100));
        drop((second, third));
        assert_eq!(unanswered.get_or_ask(|| None), None);
        assert_eq!(requeued.get_or_ask(|| Some(900)), Some(900));
        assert_eq!(unanswered.get_or_ask(never), Some(900));
    }
}
