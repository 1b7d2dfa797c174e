//! Files for the parsers that take a path. `scripts/fuzz` sets `TMPDIR`, and removes them.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub static ROOT: LazyLock<PathBuf> =
    LazyLock::new(|| std::env::temp_dir().join(format!("steptally-fuzz-{}", std::process::id())));

pub fn write(path: &Path, text: &[u8]) {
    // Truncating on opening would make ext4 flush the file.
    let open = || (File::options().write(true).create(true).truncate(false)).open(path);
    let file = open()
        .or_else(|_| std::fs::create_dir_all(path.with_file_name("")).and_then(|()| open()))
        .and_then(|file| file.write_all_at(text, 0).map(|()| file));
    file.and_then(|file| file.set_len(text.len() as u64))
        .expect("a scratch file");
}
