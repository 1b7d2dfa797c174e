//! The releases of Slurm that steptally knows, and how much it does on each.

/// A release, such as `(24, 11)`.
pub type YearAndMonth = (u32, u32);

/// What stands behind steptally's support of a release.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Support {
    /// The live tests run on it.
    Tested,
    /// Each layout, name and signature that the plugin uses was compared with its source.
    CheckedAgainstSource,
    Unknown,
}

/// How much the plugin does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Full,
    /// It uses only SPANK's own calls, which do not change. So it calls no slurmctld, and puts no
    /// figures in sacct.
    Stable,
    /// It logs a message, and does nothing else.
    None,
}

/// Every release from the oldest to the newest that is supported.
pub const RELEASES: [(YearAndMonth, Support); 11] = [
    ((20, 11), Support::Tested),
    ((21, 8), Support::CheckedAgainstSource),
    ((22, 5), Support::Tested),
    ((23, 2), Support::CheckedAgainstSource),
    ((23, 11), Support::CheckedAgainstSource),
    ((24, 5), Support::CheckedAgainstSource),
    ((24, 11), Support::Tested),
    ((25, 5), Support::CheckedAgainstSource),
    ((25, 11), Support::CheckedAgainstSource),
    ((26, 5), Support::Tested),
    ((26, 11), Support::CheckedAgainstSource),
];
pub const OLDEST: YearAndMonth = RELEASES[0].0;
pub const NEWEST: YearAndMonth = RELEASES[RELEASES.len() - 1].0;

/// The plugstack option that sets [`Options::allows_later_release`](crate::options::Options).
pub const OPT_IN: &str = "later_release=stable";

impl Support {
    pub fn of(release: YearAndMonth) -> Self {
        let known = RELEASES.iter().find(|(it, _)| *it == release);
        known.map_or(Self::Unknown, |(_, support)| *support)
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Tested => "tested",
            Self::CheckedAgainstSource => "checked against source",
            Self::Unknown => "unknown",
        }
    }
}

impl Service {
    pub fn on(release: YearAndMonth, allows_later_release: bool) -> Self {
        match Support::of(release) {
            Support::Tested | Support::CheckedAgainstSource => Self::Full,
            Support::Unknown if allows_later_release && release > NEWEST => Self::Stable,
            Support::Unknown => Self::None,
        }
    }
}

/// As Slurm writes it: `23.02`.
pub fn spell((year, month): YearAndMonth) -> String {
    format!("{year}.{month:02}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_opt_in_changes_only_later_releases() {
        let services = |release| [false, true].map(|it| Service::on(release, it));
        assert_eq!(services((20, 2)), [Service::None; 2]);
        assert_eq!(services((23, 5)), [Service::None; 2]);
        assert_eq!(services((27, 5)), [Service::None, Service::Stable]);
        for (release, _) in RELEASES {
            assert_eq!(services(release), [Service::Full; 2]);
        }
    }
}
