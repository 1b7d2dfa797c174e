//! One step's running account: the table, and all that is worked out from it.

mod between_samples;
mod climb;
mod cut_short;
mod figures;
mod growers;
mod lasting;
mod sightings;
mod snapshot;
mod state;

pub use self::figures::TaskShare;
pub use self::state::Account;
