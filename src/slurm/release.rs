//! Which Slurm has loaded us, and how far we may trust what we know of it.
//!
//! Slurm refuses a plugin whose `plugin_version` is not its own, so we fill that in at load
//! time. That bypasses Slurm's guard, and [`Support`] takes its place.

use std::ffi::c_long;
use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};

use steptally_slurm::conf::TESTED_RELEASES;

use super::bindings::SLURM_VERSION_NUMBER;
use super::symbol::host_symbol;

#[unsafe(export_name = "plugin_name")]
static NAME: [u8; 10] = *b"steptally\0";

/// The plugin's type as SPANK wants it. Slurm does not check the type for our other two roles.
#[unsafe(export_name = "plugin_type")]
static TYPE: [u8; 6] = *b"spank\0";

#[unsafe(export_name = "plugin_version")]
static VERSION: AtomicU32 = AtomicU32::new(SLURM_VERSION_NUMBER);

/// The release that loaded us. It does not default to the one that we were built for: before 22.05,
/// Slurm loads a SPANK plugin whatever its version.
static RUNNING: AtomicU32 = AtomicU32::new(Release::UNIDENTIFIED.0);

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = adopt_host_version;

extern "C" fn adopt_host_version() {
    // SAFETY: `long slurm_api_version(void)` is the same in every release.
    let api = unsafe {
        host_symbol::<unsafe extern "C" fn() -> c_long>(c"slurm_api_version").map(|call| call())
    };
    if let Some(release) = api.and_then(|api| Release::of_api((api >> 16) as u32)) {
        RUNNING.store(release.0, Ordering::Relaxed);
        if release != Release::BUILT_FOR {
            VERSION.store(release.0 << 8, Ordering::Relaxed);
        }
    }
}

/// A Slurm release: its year and its month, a byte each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Support {
    Full,
    /// We use only SPANK's own calls, which do not change.
    Stable,
    /// We log a message, and do nothing else.
    None,
}

impl Release {
    const UNIDENTIFIED: Self = Self(0);
    const BUILT_FOR: Self = Self(SLURM_VERSION_NUMBER >> 8);
    const OLDEST: Self = Self::new(22, 5);
    const NEWEST: Self = Self::new(26, 5);

    pub const fn new(year: u32, month: u32) -> Self {
        Self(year << 8 | month)
    }

    pub fn running() -> Self {
        Self(RUNNING.load(Ordering::Relaxed))
    }

    pub fn year_and_month(self) -> (u32, u32) {
        (self.0 >> 8, self.0 & 0xff)
    }

    fn of_api(api: u32) -> Option<Self> {
        match api {
            36 => Some(Self::new(20, 11)),
            37 => Some(Self::new(21, 8)),
            38 => Some(Self::OLDEST),
            39 => Some(Self::new(23, 2)),
            // Since 23.11 there has been a release each May and November.
            40..200 => Some(Self::new(
                23 + (api - 39) / 2,
                if api.is_multiple_of(2) { 11 } else { 5 },
            )),
            _ => None,
        }
    }

    /// Whether we have seen how this release calls its plugins, which no installed header says.
    pub fn is_known(self) -> bool {
        (Self::OLDEST..=Self::NEWEST).contains(&self)
    }

    pub fn support(self) -> Support {
        if !self.is_known() {
            Support::None
        } else if self == Self::BUILT_FOR || TESTED_RELEASES.contains(&self.year_and_month()) {
            Support::Full
        } else {
            Support::Stable
        }
    }

    /// What the admin should know about this release, if anything.
    pub fn caveat(self) -> Option<String> {
        match self.support() {
            Support::Full => None,
            Support::Stable => Some(format!(
                "Slurm {self} is untested with this build, so these are left off: figures in sacct, telling \
                 cancelled jobs from failed ones, ending a killed step through slurmctld, and asking it \
                 for a limit where memory is not consumable. \
                 Rebuilding steptally against this release's headers turns them on"
            )),
            Support::None => Some(format!(
                "Slurm {self} is unknown to this steptally, which supports {} to {}: nothing is measured or \
                 enforced. Upgrade whichever is older",
                Self::OLDEST,
                Self::NEWEST
            )),
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::UNIDENTIFIED => f.write_str("(unidentified release)"),
            Self(number) => write!(f, "{}.{:02}", number >> 8, number & 0xff),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn api_numbers_name_their_releases() {
        let names: Vec<_> = (36..=46)
            .map(|api| Release::of_api(api).unwrap().to_string())
            .collect();
        assert_eq!(
            names,
            [
                "20.11", "21.08", "22.05", "23.02", "23.11", "24.05", "24.11", "25.05", "25.11",
                "26.05", "26.11"
            ]
        );
        assert_eq!(Release::of_api(35), None);
    }

    #[test]
    fn only_known_releases_get_any_support() {
        for api in 0..=255 {
            let release = Release::of_api(api).unwrap_or(Release::UNIDENTIFIED);
            let is_supported = release.support() != Support::None;
            assert_eq!(is_supported, (38..=45).contains(&api), "API {api}");
        }
    }
}
