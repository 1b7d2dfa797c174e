//! Has a v1 memory cgroup tell us when its usage leaves a band. v2 has nothing like it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use steptally_accounting::by_cgroup::Band;

use crate::procfs::number_in;
use crate::waker::Waker;
use crate::worker::Worker;

const CONTROL: &str = "cgroup.event_control";
const USAGE: &str = "memory.usage_in_bytes";

#[derive(Debug)]
pub struct UsageAlarm {
    folder: PathBuf,
    /// The kernel keeps whoever sets a threshold waiting for tens of milliseconds.
    worker: Option<Worker<()>>,
    /// Closing it removes its thresholds.
    event: Option<Arc<Waker>>,
    has_failed: Arc<AtomicBool>,
}

impl UsageAlarm {
    pub fn new(folder: &Path) -> Option<Self> {
        folder.join(CONTROL).exists().then(|| Self {
            folder: folder.into(),
            worker: None,
            event: None,
            has_failed: Arc::default(),
        })
    }

    pub fn works(&self) -> bool {
        !self.has_failed.load(Ordering::Relaxed)
    }

    /// Readable once the usage has left the band, or the kernel has refused a threshold.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.event.as_deref().map(Waker::fd)
    }

    pub fn set(&mut self, band: Option<Band>) {
        self.event = None;
        if band.is_some_and(|it| self.order(it).is_err()) {
            self.has_failed.store(true, Ordering::Relaxed);
        }
    }

    fn order(&mut self, band: Band) -> io::Result<()> {
        let worker = match &self.worker {
            Some(worker) => worker,
            None => self.worker.insert(Worker::start("tally-alarm", || ())?),
        };
        let wanted = Arc::downgrade(self.event.insert(Arc::new(Waker::new()?)));
        let (folder, has_failed) = (self.folder.clone(), self.has_failed.clone());
        worker.submit(move |()| {
            let Some(event) = wanted.upgrade() else {
                return;
            };
            let has_failed_now = register(&folder, &event, band).is_err();
            has_failed.fetch_or(has_failed_now, Ordering::Relaxed);
            // A threshold that was passed before it was set stays silent.
            let is_inside = number_in(folder.join(USAGE)).is_some_and(|it| band.contains(it));
            if has_failed_now || !is_inside {
                event.wake();
            }
        });
        Ok(())
    }
}

fn register(folder: &Path, event: &Arc<Waker>, band: Band) -> io::Result<()> {
    let usage = File::open(folder.join(USAGE))?;
    let mut control = File::options().append(true).open(folder.join(CONTROL))?;
    for bytes in [band.high_bytes, band.low_bytes] {
        let is_still_wanted = Arc::strong_count(event) > 1;
        if bytes > 0 && is_still_wanted {
            let line = format!("{} {} {bytes}\n", event.fd().as_raw_fd(), usage.as_raw_fd());
            control.write_all(line.as_bytes())?;
        }
    }
    Ok(())
}
