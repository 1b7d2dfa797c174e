//! All that we write to stderr. Under `run` it is the command's too, and may be a full pipe.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::time::Duration;

use steptally_linux::worker::Worker;

static WRITER: OnceLock<Worker<()>> = OnceLock::new();

/// Takes the log's lines. A closed stderr must not change the command's exit status.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let owned = bytes.to_vec();
        let write = move || drop(io::stderr().write_all(&owned));
        match WRITER.get() {
            Some(writer) => writer.submit(move |()| write()),
            None => write(),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn tell(line: &str) {
    let _ = Stderr.write_all(format!("steptally: {line}\n").as_bytes());
}

/// From now on a thread of its own writes each line, and [`flush`] must follow the last.
pub fn start_writer() -> io::Result<()> {
    let _ = WRITER.set(Worker::start("tally-say", || ())?);
    std::panic::set_hook(Box::new(|panic| tell(&panic.to_string())));
    Ok(())
}

/// Waits for the lines so far for as long as it takes, as the command itself would.
pub fn flush() {
    WRITER.get().map(|it| it.call(Duration::MAX, |()| ()));
}
