//! File locks that keep the plugin's helpers from crowding a driver. Where a file cannot be
//! opened, its rule lapses.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use steptally_linux::siblings::private_file;

/// Each helper sees all of its job's use of a GPU, so more add only their own steps' detail.
pub const MOST_FOR_ONE_GPU: u32 = 8;
/// Another helper that starts or exits holds the node's lock only for a moment.
const TRIES: u32 = 20;
const PAUSE: Duration = Duration::from_millis(50);
const PLACE_PAUSE: Duration = Duration::from_secs(1);

/// Waits for one of the job's places for the GPU with this index, and has it until the file is
/// dropped. `if_full` is called if none is free at first.
pub fn take_place(job_folder: &Path, index: u32, if_full: impl FnOnce()) -> Option<File> {
    let mut if_full = Some(if_full);
    loop {
        for place in 0..MOST_FOR_ONE_GPU {
            let file = open(&job_folder.join(format!("gpu-{index}-helper-{place}")))?;
            if file.try_lock().is_ok() {
                return Some(file);
            }
        }
        if let Some(tell) = if_full.take() {
            tell();
        }
        std::thread::sleep(PLACE_PAUSE);
    }
}

/// For a helper that is about to exit. A thread that is stuck in the driver keeps its process's
/// files open, and so this lock held.
pub fn hold_until_gone(node_file: &Path) -> Option<File> {
    open(node_file).inspect(|it| drop(it.lock_shared()))
}

/// Waits until no earlier helper is stuck, so that each further step does not leave one more
/// process that cannot be killed. `if_long` is called if that takes a while.
pub fn await_earlier_helpers(node_file: &Path, if_long: impl FnOnce()) {
    let Some(file) = open(node_file) else { return };
    for _ in 0..TRIES {
        if file.try_lock().is_ok() {
            return;
        }
        std::thread::sleep(PAUSE);
    }
    if_long();
    let _ = file.lock();
}

fn open(path: &Path) -> Option<File> {
    private_file().open(path).ok()
}
