//! Reads and parses the kernel's text files, as bytes: a process's name need not be UTF-8.
//!
//! Written by hand because samples run these thousands of times a second, without allocating.

pub mod maps;
pub mod mounts;
pub mod node;
pub mod process;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::io::Errno;

/// A buffer that is reused for every read.
#[derive(Debug, Default)]
pub struct Reader {
    buffer: Vec<u8>,
    pub reads: u64,
    shortage: Option<Errno>,
}

impl Reader {
    /// For files that the kernel writes in one piece, so that one read gets all that fits.
    pub fn reread(&mut self, file: &File) -> io::Result<&[u8]> {
        self.reads += 1;
        self.buffer.resize(self.buffer.len().max(4096), 0);
        loop {
            match file.read_at(&mut self.buffer, 0)? {
                length if length < self.buffer.len() => return Ok(&self.buffer[..length]),
                length => self.buffer.resize(length * 2, 0),
            }
        }
    }

    pub fn read(&mut self, path: impl AsRef<Path>) -> io::Result<&[u8]> {
        let file = self.open(path)?;
        self.reread(&file)
    }

    pub fn open(&mut self, path: impl AsRef<Path>) -> io::Result<File> {
        File::open(path).inspect_err(|error| {
            let is_shortage =
                |it: &Errno| matches!(*it, Errno::MFILE | Errno::NFILE | Errno::NOMEM);
            self.shortage = Errno::from_io_error(error)
                .filter(is_shortage)
                .or(self.shortage);
        })
    }

    /// Whether an open has failed since the last call for want of descriptors or memory. To most
    /// callers that looks like a process that has gone.
    pub fn take_shortage(&mut self) -> Option<io::Error> {
        self.shortage.take().map(io::Error::from)
    }

    /// For files that the kernel writes line by line, where only an empty read is the end.
    pub fn reread_lines(&mut self, file: &File) -> io::Result<&[u8]> {
        let mut filled = 0;
        loop {
            self.buffer.resize(self.buffer.len().max(filled + 4096), 0);
            match file.read_at(&mut self.buffer[filled..], filled as u64)? {
                0 => return Ok(&self.buffer[..filled]),
                length => filled += length,
            }
        }
    }
}

pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| *byte == b'\n')
        .filter(|line| !line.is_empty())
}

pub fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
}

pub fn number(word: &[u8]) -> Option<u64> {
    in_radix(word, 10)
}

pub fn in_radix(word: &[u8], radix: u32) -> Option<u64> {
    let mut digits = word.iter().map(|byte| char::from(*byte).to_digit(radix));
    let first = u64::from(digits.next()??);
    digits.try_fold(first, |sum, digit| {
        sum.checked_mul(radix.into())?.checked_add(digit?.into())
    })
}

/// The numbers on the lines that start with these keys, in `key value` or `key: value` files.
pub fn values<const N: usize>(text: &[u8], keys: [&str; N]) -> [Option<u64>; N] {
    let mut found = [None; N];
    let mut missing = N;
    for line in lines(text) {
        let is_key = |key: &&str| {
            let rest = line.strip_prefix(key.as_bytes());
            matches!(rest, Some([b':' | b' ', ..]))
        };
        if let Some(index) = keys.iter().position(is_key) {
            found[index] = words(&line[keys[index].len() + 1..])
                .next()
                .and_then(number);
            missing -= 1;
            if missing == 0 {
                break;
            }
        }
    }
    found
}

pub fn kib(value: Option<u64>) -> u64 {
    value.unwrap_or(0).saturating_mul(1024)
}

/// A file that holds one number. `None` if it is absent or says `max`.
pub fn number_in(path: impl AsRef<Path>) -> Option<u64> {
    words(Reader::default().read(path).ok()?)
        .next()
        .and_then(number)
}

/// The entries of a folder that are named by numbers: processes, threads or descriptors.
pub fn numbered_entries(folder: impl AsRef<Path>) -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_match_whole_and_absent_ones_stay_absent() {
        let text = b"anon_thp 7\nanon 4096\nPss:\t  12 kB\nfile max\n";
        assert_eq!(
            values(text, ["anon", "Pss", "file", "swap"]),
            [Some(4096), Some(12), None, None]
        );
    }

    #[test]
    fn numbers_that_overflow_or_are_not_numbers_are_refused() {
        assert_eq!(number(b"18446744073709551615"), Some(u64::MAX));
        for bad in [&b"18446744073709551616"[..], b"", b"-1", b"1a"] {
            assert_eq!(number(bad), None);
        }
    }
}
