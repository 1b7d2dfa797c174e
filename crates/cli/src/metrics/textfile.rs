//! The file that node_exporter reads.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

const NAME: &str = "steptally.prom";

/// node_exporter reads the old file or the new one. It ignores the draft, which is not a `*.prom`.
pub fn replace(folder: &Path, lines: &[String]) -> Result<()> {
    ensure!(
        folder.is_dir(),
        "{} is not a folder; give the one in node_exporter's --collector.textfile.directory",
        folder.display()
    );
    let path = folder.join(NAME);
    let write = || -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::with_prefix_in(".steptally-", folder)?;
        draft.write_all((lines.join("\n") + "\n").as_bytes())?;
        // node_exporter runs as a user of its own, and our umask may be 077.
        (draft.as_file()).set_permissions(Permissions::from_mode(0o644))?;
        draft.persist(&path).map(drop).map_err(|it| it.error)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
