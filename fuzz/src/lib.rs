//! What the targets share.

pub mod mutate;
pub mod scratch;

/// The input as several texts, parted by NULs. Missing ones are empty.
pub fn parts<const N: usize>(data: &[u8]) -> [&[u8]; N] {
    let mut parts = data.splitn(N, |byte| *byte == 0);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

/// Text from a user or a file must not be able to act on a terminal or add a line to a log.
#[track_caller]
pub fn assert_printable(text: &str) {
    assert!(!text.contains(char::is_control), "{text:?}");
}
