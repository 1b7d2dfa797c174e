//! Tells the checkpoint of a running step from one whose writer has died.

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use steptally_core::record::{Outcome, Record, Writer};
use steptally_linux::clock::unix_ms;
use steptally_linux::procfs::process::Stat;
use steptally_linux::procfs::{Reader, node};
use steptally_linux::root::Root;

/// Turns the checkpoints of writers that have died into `interrupted` records.
pub fn mark_interrupted(records: &mut [Record]) {
    let mut running = records
        .iter_mut()
        .filter(|it| it.outcome == Outcome::Running)
        .peekable();
    let pid_space = running
        .peek()
        .map(|_| node::pid_space(&Root::SYSTEM))
        .unwrap_or_default();
    for record in running {
        if !record
            .writer
            .as_ref()
            .is_some_and(|it| is_alive(it, &pid_space))
        {
            record.outcome = Outcome::Interrupted;
            (record.writer, record.now, record.complete) = (None, None, false);
        }
    }
}

fn is_alive(writer: &Writer, pid_space: &str) -> bool {
    if writer.pid_space != pid_space {
        return unix_ms() < writer.expires_ms;
    }
    match Stat::of(writer.pid, &mut Reader::default()) {
        Ok(stat) => stat.start_ticks == writer.start_ticks && stat.virtual_bytes > 0,
        // /proc may hide other users' processes.
        Err(_) => Pid::from_raw(writer.pid.min(i32::MAX as u32) as i32)
            .is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_is_running_only_while_its_writer_may_be() {
        let pid = std::process::id();
        let start_ticks = Stat::of(pid, &mut Reader::default()).unwrap().start_ticks;
        let here = Writer {
            pid_space: node::pid_space(&Root::SYSTEM),
            pid,
            start_ticks,
            expires_ms: 0,
        };
        let elsewhere = |expires_ms| Writer {
            pid_space: "other".into(),
            expires_ms,
            ..here.clone()
        };
        let writers = [
            here.clone(),
            Writer {
                start_ticks: 1,
                ..here.clone()
            },
            elsewhere(u64::MAX),
            elsewhere(1),
        ];
        let mut records = writers.map(|writer| Record {
            writer: Some(writer),
            ..Record::default()
        });
        mark_interrupted(&mut records);
        let (running, interrupted) = (Outcome::Running, Outcome::Interrupted);
        assert_eq!(
            records.map(|it| it.outcome),
            [running, interrupted, running, interrupted]
        );
    }
}
