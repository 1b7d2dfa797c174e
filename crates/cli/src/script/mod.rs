//! Changes the resource options of a batch script, and no other byte of it.

mod body;
mod edit;
mod header;
#[cfg(test)]
mod tests;

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub use self::body::Body;
pub use self::edit::{Change, rewrite};
pub use self::header::{Script, ScriptPart};

/// Slurm's default for `max_script_size`.
const MOST_BYTES: u64 = 4 << 20;

/// `-` is standard input.
pub fn read(path: &Path) -> Result<Script> {
    let mut bytes = Vec::new();
    let mut read = |source: &mut dyn Read| source.take(MOST_BYTES + 1).read_to_end(&mut bytes);
    let result = match path.to_str() {
        Some("-") => read(&mut std::io::stdin()),
        _ => std::fs::File::open(path).and_then(|mut it| read(&mut it)),
    };
    let name = path.display();
    result.with_context(|| format!("cannot read {name}"))?;
    ensure!(
        bytes.len() as u64 <= MOST_BYTES,
        "{name} is over 4 MiB, which is more than a batch script may be"
    );
    ensure!(!bytes.trim_ascii().is_empty(), "{name} is empty");
    ensure!(
        !bytes.contains(&0),
        "{name} has NUL bytes, which sbatch refuses; if it is a script in UTF-16, save it as UTF-8"
    );
    Script::parse(bytes).with_context(|| name.to_string())
}
