//! The folder of records in a user's home.

use std::path::PathBuf;

pub fn home_folder() -> Option<PathBuf> {
    let absolute = |name| (std::env::var_os(name).map(PathBuf::from)).filter(|it| it.is_absolute());
    let state = absolute("XDG_STATE_HOME").or_else(|| Some(absolute("HOME")?.join(".local/state")));
    state.map(|it| it.join("steptally"))
}
