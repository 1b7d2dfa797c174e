//! Each gauge is read from the right place.

use steptally_accounting::gauge::Gauge;
use steptally_linux::gauges;
use steptally_linux::procfs::Reader;
use steptally_linux::procfs::process::Stat;

#[test]
fn major_faults_and_threads_come_from_stat() {
    let line = b"77 (a) S 42 77 77 0 -1 0 100 7 3 1 11 12 13 14 20 0 2 0 9000 8192 55 0 1 1 14 0\n";
    let gauges = gauges::read(77, &Stat::parse(line).unwrap(), &mut Reader::default());
    assert_eq!(gauges.get(Gauge::MajorFaults), Some(3));
    assert_eq!(gauges.get(Gauge::Threads), Some(2));
}
