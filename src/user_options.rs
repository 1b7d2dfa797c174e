//! The `--tally...` options of srun, sbatch and salloc. None of them can weaken enforcement.

use std::path::PathBuf;
use std::str::FromStr;

use parking_lot::Mutex;
use steptally_linux::signal::WarningSignal;
use steptally_slurm::options::Summary;

#[derive(Debug, Clone, Copy)]
pub struct UserOptions {
    pub summary: Option<Summary>,
    pub warning: Option<WarningSignal>,
}

static CHOSEN: Mutex<UserOptions> = Mutex::new(UserOptions {
    summary: None,
    warning: None,
});

/// Where `--tally-copy` sends a copy of each record.
#[derive(Debug, Clone)]
pub struct CopyFolder(pub PathBuf);

impl FromStr for CopyFolder {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A job's steps may each start in another folder.
        let path = Some(PathBuf::from(text)).filter(|it| it.is_absolute());
        path.map(Self)
            .ok_or("give the absolute path of a folder of yours, such as $PWD")
    }
}

static COPY_FOLDER: Mutex<Option<CopyFolder>> = Mutex::new(None);

pub fn copy_folder() -> Option<CopyFolder> {
    COPY_FOLDER.lock().clone()
}

pub fn chosen() -> UserOptions {
    *CHOSEN.lock()
}

pub fn set_copy_folder(folder: CopyFolder) {
    *COPY_FOLDER.lock() = Some(folder);
}

pub fn set_summary(summary: Summary) {
    CHOSEN.lock().summary = Some(summary);
}

pub fn set_warning(warning: WarningSignal) {
    CHOSEN.lock().warning = Some(warning);
}
