//! The folder in which a job's steps meet: publications, questions, claims and the job's lock.

use std::collections::BTreeMap;

use steptally_accounting::memory::{Claim, Rival};
use steptally_accounting::siblings::{Publication, Sibling};

#[derive(Debug, Clone, Default)]
pub struct Member {
    pub publication: Option<Publication>,
    /// The enforceable bytes in that publication.
    /// A byte is waiting in its FIFO.
    pub is_asked: bool,
    pub has_left: bool,
    /// By shared memory object.
    pub claims: Vec<(usize, Claim)>,
}

#[derive(Debug, Default)]
pub struct Exchange {
    pub members: Vec<Member>,
    lock_holder: Option<usize>,
    /// Dates claims, as several scans can run at one instant of a history.
    pub scans: u64,
}

impl Exchange {
    /// Returns whether any other step is there.
    pub fn join(&mut self) -> bool {
        for member in &mut self.members {
            member.is_asked |= member.publication.is_none();
        }
        self.members.push(Member::default());
        self.members.len() > 1
    }

    pub fn leave(&mut self, step: usize) {
        self.members[step].has_left = true;
        self.lock_holder.take_if(|it| *it == step);
    }

    pub fn publish(&mut self, step: usize, own: Publication) -> Vec<Sibling> {
        self.members[step].publication = Some(own);
        let others = self.members.iter().enumerate().filter(|it| it.0 != step);
        let sibling = |(_, it): (usize, &Member)| {
            Some(Sibling {
                is_live: !it.has_left,
                publication: it.publication.clone()?,
            })
        };
        others.filter_map(sibling).collect()
    }

    pub fn wake_siblings(&mut self, step: usize) {
        for (index, member) in self.members.iter_mut().enumerate() {
            member.is_asked |= index != step && self.lock_holder.is_none();
        }
    }

    pub fn is_locked(&self) -> bool {
        self.lock_holder.is_some()
    }

    pub fn take_lock(&mut self, step: usize) -> bool {
        *self.lock_holder.get_or_insert(step) == step
    }

    /// The other live steps' claims, by object.
    pub fn rivals(&self, step: usize) -> BTreeMap<usize, Vec<Rival>> {
        let mut rivals: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let others = self.members.iter().enumerate();
        for (index, member) in others.filter(|(index, it)| *index != step && !it.has_left) {
            for &(object, claim) in &member.claims {
                rivals.entry(object).or_default().push(Rival {
                    claim,
                    is_sibling: true,
                    wins_ties: index < step,
                });
            }
        }
        rivals
    }
}
