//! Changing single bytes seldom makes a number that only just fits, which is where sums overflow.

use libfuzzer_sys::fuzzer_mutate;

const EXTREMES: [&str; 10] = [
    "0",
    "1",
    "1073741824",
    "4294967295",
    "9223372036854775807",
    "18446744073709551615",
    "-1",
    "1e-300",
    "1.7e308",
    "-1.7e308",
];

/// Half of the time, puts an extreme in place of one number. Returns the new size.
pub fn with_extreme_numbers(data: &mut [u8], size: usize, most: usize, seed: u32) -> usize {
    let seed = seed as usize;
    let (choice, place) = (seed % (2 * EXTREMES.len()), seed / (2 * EXTREMES.len()));
    let swapped = EXTREMES
        .get(choice)
        .and_then(|it| swap(&data[..size], place, it));
    match swapped.filter(|it| it.len() <= most) {
        Some(text) => {
            data[..text.len()].copy_from_slice(&text);
            text.len()
        }
        None => fuzzer_mutate(data, size, most),
    }
}

fn swap(text: &[u8], place: usize, number: &str) -> Option<Vec<u8>> {
    let is_numeric = |byte: &u8| byte.is_ascii_digit() || *byte == b'.';
    let mut runs: Vec<&[u8]> = text
        .chunk_by(|a, b| is_numeric(a) == is_numeric(b))
        .collect();
    let mut numbers: Vec<_> = runs.iter_mut().filter(|it| is_numeric(&it[0])).collect();
    let index = place.checked_rem(numbers.len())?;
    *numbers[index] = number.as_bytes();
    Some(runs.concat())
}
