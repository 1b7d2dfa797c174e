//! Slurm's parser of cgroup.conf. Only its daemons run it, so we call it in Slurm's library. It ends
//! the process on a bad file, so that process is another `steptally doctor`.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::{Command, ExitCode};

use libloading::Library;

/// Names the library, and makes `steptally doctor` do nothing but call it.
const LIBRARY: &str = "STEPTALLY_INTERNAL_CGROUP_PARSER";

/// A command that parses the cgroup.conf beside `slurm_conf`, and fails as slurmd would.
/// `library` must be of a release that steptally knows.
pub fn command(library: &Path, slurm_conf: &Path) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .arg("doctor")
        .env(LIBRARY, library)
        .env("SLURM_CONF", slurm_conf);
    // Slurm logs through its own `error`, which must come before the C library's.
    command.env("LD_PRELOAD", library);
    Ok(command)
}

/// The exit code, if this process is that command.
pub fn serve_if_asked() -> Option<ExitCode> {
    Some(match parse(&std::env::var_os(LIBRARY)?) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::from(2)
        }
    })
}

#[allow(unsafe_code)]
fn parse(library: &OsStr) -> Result<(), libloading::Error> {
    // SAFETY: it is the library that scontrol loads. From 20.11 on, the function that is found takes
    // no argument, and returns an integer or a pointer that may be ignored.
    unsafe {
        let library = Library::new(library)?;
        let parse = (library.get::<unsafe extern "C" fn()>(b"cgroup_conf_init"))
            .or_else(|_| library.get(b"xcgroup_get_slurm_cgroup_conf"))?;
        parse();
        // It may have left handlers to be run at exit.
        std::mem::forget(library);
    }
    Ok(())
}
