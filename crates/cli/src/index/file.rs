//! Finds, checks and opens the index's file. Only its owner can read it, and nobody uses another's.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::{Mutex, MutexGuard};
use rusqlite::{Connection, ErrorCode, OpenFlags};
use steptally_core::name::printable;
use steptally_store::Archive;

use super::schema::{self, REVISION};
use crate::arguments::IndexChoice;
use crate::places::{own_local_folder, own_uid};
use crate::stderr::tell;

const ROOTS_FOLDER: &str = "/var/cache/steptally";
const FILE_NAME: &str = "index.sqlite";
const LOCK_SUFFIX: &str = ".steptally-lock";
/// It marks the file as ours, and ends at this place in SQLite's header.
const APPLICATION_ID: [u8; 4] = *b"Stly";
const APPLICATION_ID_END: u64 = 72;
const BUSY_DEADLINE: Duration = Duration::from_secs(60);

pub struct Index {
    connection: Mutex<Connection>,
    /// When the last complete update began. It is 0 before the first.
    pub updated_ms: u64,
    /// An update's turn, which ends with the process however that ends.
    _lock: Option<File>,
}

/// The one row of the table `about`.
struct About {
    dir: PathBuf,
    version: String,
    updated_ms: u64,
}

/// An empty name is none, so that the variable can be cleared.
pub fn path(chosen: Option<&OsStr>) -> PathBuf {
    let folder = || match own_uid() {
        0 => ROOTS_FOLDER.into(),
        _ => own_local_folder(),
    };
    (chosen.filter(|it| !it.is_empty())).map_or_else(|| folder().join(FILE_NAME), PathBuf::from)
}

impl Index {
    /// The caller's index of this archive, as it stands now. It says why it passes over one.
    pub fn for_query(choice: &IndexChoice, archive: &Archive) -> Option<Self> {
        let (path, is_named) = (
            path(choice.index.as_deref()),
            choice.index.as_ref().is_some_and(|it| !it.is_empty()),
        );
        if choice.no_index || !is_named && !path.exists() {
            return None;
        }
        let open = || {
            let connection = connect(&checked(&path, false)?, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            // All that follows sees one state of it, whatever an update does meanwhile.
            connection.execute_batch("BEGIN")?;
            let about = About::read(&connection)?;
            if fs::canonicalize(&archive.root).ok().as_ref() != Some(&about.dir) {
                ensure!(!is_named, "it is of {}", about.dir.display());
                return Ok(None);
            }
            ensure!(
                about.version == version(),
                "another release made it; run steptally index"
            );
            Ok(Some(Self {
                connection: connection.into(),
                updated_ms: about.updated_ms,
                _lock: None,
            }))
        };
        open().unwrap_or_else(|why: anyhow::Error| {
            log::warn!(
                "{}",
                printable(&format!("not using the index {}: {why:#}", path.display()))
            );
            None
        })
    }

    /// Waits for any other update. It starts afresh with an index that is damaged or of another release.
    pub fn for_update(path: &Path, archive: &Archive, should_rebuild: bool) -> Result<Self> {
        let dir = fs::canonicalize(&archive.root)?;
        let path = &std::path::absolute(path)?;
        let folder = path.parent().context("it is not a file")?;
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        // Before the lock, so that a mistaken path leaves nothing behind.
        let path = &if path.exists() {
            // Our lock beside it shows that it was ours, also when its header is damaged.
            checked(path, should_rebuild && beside(path, LOCK_SUFFIX).exists())?
        } else {
            check_folder(folder).map(|()| path.clone())?
        };
        let lock = new_private_file(&beside(path, LOCK_SUFFIX))?;
        if lock.try_lock().is_err() {
            tell("waiting for another update of the index");
            lock.lock()?;
        }
        let open = || connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE);
        let about = match (path.exists() && !should_rebuild).then(|| About::read(&open()?)) {
            Some(Err(error)) if !is_damage(&error) => return Err(error.into()),
            about => about.and_then(Result::ok),
        };
        if let Some(about) = about.as_ref().filter(|it| it.dir != dir) {
            bail!(
                "it is of {}. Name another file with --index, or start afresh with --rebuild",
                about.dir.display()
            );
        }
        let about = about.filter(|it| it.version == version());
        if about.is_none() {
            start_afresh(path, dir)?;
        }
        let connection = open()?;
        connection.execute_batch(
            "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;
             PRAGMA cache_size = -32000; PRAGMA journal_size_limit = 64000000",
        )?;
        Ok(Self {
            connection: connection.into(),
            updated_ms: about.map_or(0, |it| it.updated_ms),
            _lock: Some(lock),
        })
    }

    /// Fails as for a damaged file, if any page is.
    pub fn check_pages(&self) -> rusqlite::Result<()> {
        let sql = "SELECT 1 FROM pragma_quick_check(1) WHERE quick_check = 'ok'";
        self.connection().query_row(sql, [], |_| Ok(()))
    }

    pub fn connection(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock()
    }
}

/// Whether the file is broken or lacks our tables, and not merely busy or on a full disk.
pub fn is_damage(error: &rusqlite::Error) -> bool {
    use ErrorCode::{DatabaseCorrupt, NotADatabase, Unknown};
    (error.sqlite_error_code())
        .is_none_or(|it| matches!(it, DatabaseCorrupt | NotADatabase | Unknown))
}

impl About {
    fn read(connection: &Connection) -> rusqlite::Result<Self> {
        connection.query_row("SELECT dir, version, updated_ms FROM about", [], |row| {
            Ok(Self {
                dir: OsString::from_vec(row.get(0)?).into(),
                version: row.get(1)?,
                updated_ms: row.get(2)?,
            })
        })
    }
}

fn version() -> String {
    format!("{}/{REVISION}", env!("CARGO_PKG_VERSION"))
}

/// The real path, unless the file is another user's or another program's.
fn checked(path: &Path, is_known: bool) -> Result<PathBuf> {
    let path = fs::canonicalize(path)?;
    let file = path.metadata()?;
    ensure!(file.is_file(), "it is not a file");
    ensure!(file.uid() == own_uid(), "it belongs to uid {}", file.uid());
    check_folder(path.parent().unwrap_or(&path))?;
    let mut header = Vec::new();
    File::open(&path)?
        .take(APPLICATION_ID_END)
        .read_to_end(&mut header)?;
    ensure!(
        is_known || header.is_empty() || header.ends_with(&APPLICATION_ID),
        "it is not an index of steptally's, or a damaged one. Remove it, or name another file with --index"
    );
    Ok(path)
}

/// Whoever can add a file beside the index can supply its log, and read what is written there.
fn check_folder(folder: &Path) -> Result<()> {
    let found = folder.metadata()?;
    ensure!(
        [0, own_uid()].contains(&found.uid()) && found.mode() & 0o022 == 0,
        "others can write to {}; give the index a folder of its own",
        folder.display()
    );
    Ok(())
}

fn connect(path: &Path, mode: OpenFlags) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, mode | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_DEADLINE)?;
    Ok(connection)
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    OsString::from_iter([path.as_os_str(), suffix.as_ref()]).into()
}

fn new_private_file(path: &Path) -> Result<File> {
    let mut options = OpenOptions::new();
    let file = options
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(path);
    file.with_context(|| format!("cannot write to {}", path.display()))
}

/// A kill leaves the old index, none, or the new one.
fn start_afresh(path: &Path, dir: PathBuf) -> Result<()> {
    let draft = beside(path, ".new");
    drop(new_private_file(&draft)?);
    let connection = connect(&draft, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    let (id, tables) = (i32::from_be_bytes(APPLICATION_ID), schema::tables());
    connection.execute_batch(&format!(
        "PRAGMA journal_mode = OFF; BEGIN; PRAGMA application_id = {id}; {tables}"
    ))?;
    let about = (dir.into_os_string().into_vec(), version());
    connection.execute("INSERT INTO about VALUES (?, ?, 0)", about)?;
    // With a write-ahead log no query waits for an update, and no update for a query.
    connection.execute_batch("COMMIT; PRAGMA journal_mode = WAL")?;
    drop(connection);
    // The old file goes first: it is not whole without its log, which SQLite would apply to the new one.
    for suffix in ["", "-wal", "-shm", "-journal"] {
        let _ = fs::remove_file(beside(path, suffix));
    }
    Ok(fs::rename(draft, path)?)
}
