//! Which Slurm has loaded us, and how far we may trust what we know of it.
//!
//! Slurm refuses a plugin whose `plugin_version` is not its own, so we fill that in at load
//! time. That bypasses Slurm's guard, and [`Service`] takes its place.

use std::ffi::c_long;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use steptally_slurm::release::{NEWEST, OLDEST, OPT_IN, Service, spell};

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

static ALLOWS_LATER_RELEASE: AtomicBool = AtomicBool::new(false);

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

/// Notes the admin's choice for a release that is newer than all that we know.
pub fn allow_later_release(is_allowed: bool) {
    ALLOWS_LATER_RELEASE.store(is_allowed, Ordering::Relaxed);
}

impl Release {
    const UNIDENTIFIED: Self = Self(0);
    const BUILT_FOR: Self = Self(SLURM_VERSION_NUMBER >> 8);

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
            38 => Some(Self::new(22, 5)),
            39 => Some(Self::new(23, 2)),
            // Since 23.11 there has been a release each May and November.
            40..200 => Some(Self::new(
                23 + (api - 39) / 2,
                if api.is_multiple_of(2) { 11 } else { 5 },
            )),
            _ => None,
        }
    }

    pub fn service(self) -> Service {
        Service::on(
            self.year_and_month(),
            ALLOWS_LATER_RELEASE.load(Ordering::Relaxed),
        )
    }

    /// What the admin should know about this release, if anything.
    pub fn caveat(self) -> Option<String> {
        let unknown = format!(
            "Slurm {self} is unknown to this steptally, which supports {} to {}",
            spell(OLDEST),
            spell(NEWEST)
        );
        match self.service() {
            Service::Full => None,
            Service::Stable => Some(format!(
                "{unknown}. With {OPT_IN} it measures, and kills on the node, but these are left off: \
                 figures in sacct, asking slurmctld how a job ended or what it requested, and ending a \
                 killed step through slurmctld"
            )),
            Service::None if self.year_and_month() > NEWEST => Some(format!(
                "{unknown}: nothing is measured or enforced. Upgrade steptally, or add {OPT_IN} to its \
                 line in plugstack.conf to use only SPANK's stable calls"
            )),
            Service::None => Some(format!(
                "{unknown}: nothing is measured or enforced. Upgrade Slurm"
            )),
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::UNIDENTIFIED => f.write_str("(unidentified release)"),
            _ => f.write_str(&spell(self.year_and_month())),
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
            let is_supported = release.service() != Service::None;
            assert_eq!(is_supported, (36..=46).contains(&api), "API {api}");
        }
    }
}
