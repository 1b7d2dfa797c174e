//! Where each release's `job_info_t` has the fields that we read.
//!
//! `slurm-headers/check.c` asserts each size and offset here against the real headers.

use super::release::Release;

/// The first release of each column below.
pub const SINCE: [Release; 9] = [
    Release::new(20, 11),
    Release::new(21, 8),
    Release::new(22, 5),
    Release::new(23, 2),
    Release::new(24, 5),
    Release::new(24, 11),
    Release::new(25, 5),
    Release::new(25, 11),
    Release::new(26, 5),
];

pub type Row = [usize; SINCE.len()];

/// In `job_info_msg_t`, where `job_array` is the next and last word.
pub const RECORD_COUNT: Row   = [  8,  16,  16,  16,  16,  16,  16,   16,   16];
pub const SIZE: Row           = [872, 896, 904, 928, 952, 960, 976, 1016, 1032];
pub const ACCOUNT: Row        = [  0,   0,   0,   0,   0,   0,   0,    0,    0];
pub const END_TIME: Row       = [248, 264, 264, 272, 272, 272, 272,  272,  280];
pub const EXIT_CODE: Row      = [272, 288, 288, 296, 296, 296, 296,  296,  308];
/// 0 where there is no such field.
pub const FAILED_NODE: Row    = [  0,   0,   0, 312, 312, 312, 312,  312,  320];
pub const JOB_ID: Row         = [372, 388, 388, 412, 412, 412, 412,  768,  784];
pub const JOB_STATE: Row      = [384, 400, 400, 432, 432, 432, 432,  432,  440];
pub const NAME: Row           = [448, 464, 464, 496, 496, 496, 504,  504,  520];
pub const PARTITION: Row      = [512, 528, 528, 560, 560, 568, 576,  576,  592];
pub const PN_MIN_MEMORY: Row  = [520, 536, 544, 576, 576, 584, 592,  592,  608];
pub const PREEMPT_TIME: Row   = [544, 560, 568, 600, 592, 600, 608,  608,  624];
pub const PRE_SUS_TIME: Row   = [560, 576, 584, 616, 608, 616, 624,  624,  640];
pub const QOS: Row            = [576, 592, 600, 632, 648, 656, 664,  664,  680];
pub const RESTART_CNT: Row    = [624, 640, 648, 680, 696, 704, 712,  712,  728];
pub const START_TIME: Row     = [672, 696, 704, 728, 752, 760, 768,  792,  808];
pub const SUSPEND_TIME: Row   = [736, 760, 768, 792, 816, 824, 840,  872,  888];
pub const TIME_LIMIT: Row     = [752, 776, 784, 808, 832, 840, 856,  888,  904];
