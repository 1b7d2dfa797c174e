//! The folder in which a job's steps meet: publications, questions, claims and the job's lock.

use std::collections::BTreeMap;

use steptally_accounting::siblings::{Publication, Sibling};

#[derive(Debug, Clone, Default)]
pub struct Member {
    pub publication: Option<Publication>,
    /// The enforceable bytes in that publication.
    pub published_bytes: u64,
    /// A byte is waiting in its FIFO.
    pub is_asked: bool,
    pub has_left: bool,
}

#[derive(Debug, Default)]
pub struct Exchange {
    pub members: Vec<Member>,
    lock_holder: Option<usize>,
    /// The step that counts each shared memory object.
    claims: BTreeMap<usize, usize>,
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

    pub fn publish(&mut self, step: usize, own: Publication, bytes: u64) -> Vec<Sibling> {
        let member = &mut self.members[step];
        (member.publication, member.published_bytes) = (Some(own), bytes);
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

    pub fn claim(&mut self, object: usize, step: usize) -> bool {
        let claimant = self.claims.entry(object).or_insert(step);
        if self.members[*claimant].has_left {
            *claimant = step;
        }
        *claimant == step
    }

    pub fn release(&mut self, object: usize) {
        self.claims.remove(&object);
    }
}
