//! Histories whose lower bound is above the truth.

use super::*;

/// Known fault: a scanned object counts until the node's balance falls.
#[test]
fn a_sibling_makes_shared_memory_as_the_steps_own_goes() {
    let turns = [
        Act(0, MapShared(8)),
        WAIT,
        Act(0, Detach),
        Act(1, MapShared(8)),
        Act(0, Allocate(8)),
    ];
    let (truth, claimed) = peak(TWO_STEPS, Event::SharedMemoryFallMasked, &turns);
    assert_eq!((truth, claimed.min), (8, 16));
}
