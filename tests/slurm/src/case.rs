//! A test case: its body, what it needs of the cluster, and whether it can share it.

use std::sync::{PoisonError, RwLock};

use anyhow::Result;
use libtest_mimic::{Completion, Trial};

use crate::skips;

/// Something that the cluster or the machine may lack, and how a skipped case puts that.
#[derive(Clone, Copy)]
pub struct Need {
    pub what: &'static str,
    pub is_met: fn() -> bool,
}

pub struct Case {
    name: String,
    body: Box<dyn FnOnce() -> Result<()> + Send>,
    needs: Vec<Need>,
    alone: bool,
    undisturbed: bool,
}

/// Cases named after their functions.
macro_rules! case {
    ($body:ident) => {
        $crate::case::Case::new(stringify!($body), $body)
    };
}
pub(crate) use case;

impl Case {
    pub fn new(name: &str, body: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        Self {
            name: name.replace('-', "_"),
            body: Box::new(body),
            needs: Vec::new(),
            alone: false,
            undisturbed: false,
        }
    }

    pub fn needs(mut self, need: Need) -> Self {
        self.needs.push(need);
        self
    }

    /// For cases that change the cluster, or leave memory on the node that names no job.
    pub fn alone(mut self) -> Self {
        self.alone = true;
        self
    }

    /// For cases that other work on the machine could fail, even in another cluster: those that judge
    /// accuracy on memory that moves, or that depend on the node's own counters.
    pub fn undisturbed(mut self) -> Self {
        self.undisturbed = true;
        self
    }

    pub fn runs_undisturbed(&self) -> bool {
        self.undisturbed
    }

    pub fn runs_alone(&self) -> bool {
        self.alone
    }

    pub fn into_trial(self, suite: &str) -> Trial {
        static CLUSTER: RwLock<()> = RwLock::new(());
        let name = format!("{suite}::{}", self.name);
        Trial::ignorable_test(name.clone(), move || {
            let _exclusive = self
                .alone
                .then(|| CLUSTER.write().unwrap_or_else(PoisonError::into_inner));
            let _shared =
                (!self.alone).then(|| CLUSTER.read().unwrap_or_else(PoisonError::into_inner));
            // Under the lock, as a case that runs alone changes the files that these read.
            if let Some(need) = self.needs.iter().find(|need| !(need.is_met)()) {
                let reason = format!("skipped: needs {}", need.what);
                return if skips::is_allowed(&name, need.what) {
                    Ok(Completion::ignored_with(reason))
                } else {
                    Err(format!("unexpectedly {reason}").into())
                };
            }
            (self.body)()
                .map(|()| Completion::Completed)
                // At once as well as in the final list, as a leg in the guest takes minutes.
                .inspect_err(|error| println!("{name}: {error:#}"))
                .map_err(|error| format!("{error:#}").into())
        })
    }
}
