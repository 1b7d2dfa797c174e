//! Writes a step's trace on a thread of its own, so that a slow disk delays no sample.
//!
//! A trace with a gap would replay wrongly, so at any trouble it ends for good.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use steptally_accounting::input::{Input, Setup};
use steptally_accounting::trace::{header_line, input_line};
use steptally_linux::worker::Worker;

use crate::config::OpenTrace;

const MOST_BYTES: usize = 256 << 20;
/// Lines that wait for the disk take the job's memory.
const MOST_WAITING_BYTES: usize = 16 << 20;
/// How long the end of a step waits for the last lines.
const FLUSH_DEADLINE: Duration = Duration::from_millis(500);

pub struct TraceWriter {
    worker: Worker<Option<File>>,
    bytes: usize,
    waiting_bytes: Arc<AtomicUsize>,
    has_ended: bool,
}

impl TraceWriter {
    pub fn start(open: OpenTrace, setup: Setup) -> Option<Self> {
        let worker = Worker::start("tally-trace", || None)
            .inspect_err(|error| log::warn!("no trace is written: {error}"))
            .ok()?;
        worker.submit(|file| {
            *file = open()
                .inspect_err(|error| log::warn!("no trace is written: {error}"))
                .ok();
        });
        let mut writer = Self {
            worker,
            bytes: 0,
            waiting_bytes: Arc::default(),
            has_ended: false,
        };
        writer.write(header_line(setup));
        Some(writer)
    }

    pub fn add(&mut self, input: &Input) {
        if !self.has_ended {
            self.write(input_line(input));
        }
    }

    pub fn flush(&self) {
        if self.worker.call(FLUSH_DEADLINE, |_| ()).is_none() {
            log::warn!("the trace may lack its end, as its disk does not keep up");
        }
    }

    fn write(&mut self, line: Vec<u8>) {
        self.bytes += line.len();
        let waiting_bytes = self.waiting_bytes.clone();
        if self.bytes > MOST_BYTES {
            return self.end(&format!("it has reached {} MiB", MOST_BYTES >> 20));
        }
        if waiting_bytes.fetch_add(line.len(), Ordering::Relaxed) > MOST_WAITING_BYTES {
            return self.end("its disk does not keep up");
        }
        self.worker.submit(move |file| {
            if let Some(Err(error)) = file.as_mut().map(|it| it.write_all(&line)) {
                log::warn!("the trace ends early: {error}");
                *file = None;
            }
            waiting_bytes.fetch_sub(line.len(), Ordering::Relaxed);
        });
    }

    fn end(&mut self, cause: &str) {
        self.has_ended = true;
        log::warn!("the trace ends early: {cause}");
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use steptally_accounting::observation::PageSizes;
    use steptally_accounting::trace::Trace;

    use super::*;

    #[test]
    fn a_hung_disk_delays_nothing_and_ends_the_trace_without_a_gap() {
        let setup = Setup {
            started_ns: 0,
            pages: PageSizes {
                base_bytes: 1,
                huge_bytes: 1,
            },
            interval_ns: 1,
            cpus: 1,
            cgroup_error_bytes: 0,
            policy: Default::default(),
            limits: Default::default(),
            warning: None,
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        let (opened, (release, held)) = (file.reopen().unwrap(), mpsc::channel::<()>());
        let open = Box::new(move || held.recv().map(|()| opened).map_err(|it| it.to_string()));
        let mut writer = TraceWriter::start(open, setup).unwrap();
        let large = Input::Joined {
            at_ns: 0,
            member: "m".repeat(1 << 20),
            step: String::new(),
            has_siblings: false,
        };
        (0..20).for_each(|_| writer.add(&large));
        release.send(()).unwrap();
        writer.worker.call(Duration::MAX, |_| ()).unwrap();
        writer.add(&Input::Concluded);
        writer.worker.call(Duration::MAX, |_| ()).unwrap();

        let trace = Trace::parse(&std::fs::read(file.path()).unwrap()).unwrap();
        assert!(trace.inputs == vec![large; MOST_WAITING_BYTES >> 20]);
    }
}
