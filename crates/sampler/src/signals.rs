//! Sends the signals that the accounting asks for.

use rustix::process::Signal;
use steptally_accounting::observation::ProcessId;
use steptally_linux::procfs::Reader;
use steptally_linux::procfs::process::handles_signal;
use steptally_linux::signal;

pub fn kill(processes: Vec<ProcessId>, reader: &mut Reader) {
    for id in processes {
        signal::send(id, Signal::KILL, reader);
    }
}

pub fn warn(processes: Vec<ProcessId>, signal: i32, reader: &mut Reader) {
    let Some(named) = Signal::from_named_raw(signal) else {
        return;
    };
    for id in processes {
        let status = reader.read_process(id.pid, "status");
        // The signal would end a process that does not expect it.
        if handles_signal(status.unwrap_or_default(), signal) {
            signal::send(id, named, reader);
        }
    }
}
