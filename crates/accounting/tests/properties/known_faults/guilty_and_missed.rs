//! Histories that stay over their limit, and are not killed.

use super::*;

/// Known fault: a mapping that moves no counter does not call for a scan.
#[test]
fn only_a_fork_that_never_touched_it_maps_a_tmpfs_file() {
    let turns = [
        Act(0, WriteTmpfsFile(7)),
        WAIT,
        Act(0, AttachWritable(0)),
        Act(0, Fork),
        Act(0, Exec),
    ];
    let kill = under_limit(PLAIN, 5, Event::SharedMemoryMapped, &turns);
    assert_eq!((kill.true_peak, kill.killed_at), (7, None));
}
