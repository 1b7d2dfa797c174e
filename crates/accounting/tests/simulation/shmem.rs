//! Shared memory objects: the job's own, and other jobs'.

use super::events::{Event, Events};
use super::pages::Space;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Maker {
    Step(usize),
    SameUser,
    OtherUser,
}

#[derive(Debug, Clone)]
pub struct Object {
    pub maker: Maker,
    /// 0 once it is freed.
    pub pages: u64,
    /// It has a name in a tmpfs, and so outlasts its mappings.
    pub is_linked: bool,
    /// It was made in a tmpfs, and so shows in that file system's usage.
    pub is_in_tmpfs: bool,
    /// It was filled without faults, and its step has taken no sample since.
    pub is_unwitnessed: bool,
    /// The job's steps that have mapped it.
    pub mapped_by: Vec<usize>,
    /// It is the user's, from outside the job, and these steps have written to every page.
    pub touched_by: Vec<usize>,
    /// The steps whose scans have found it mapped.
    pub scanned_by: Vec<usize>,
}

#[derive(Debug, Clone, Copy)]
pub struct Mapping {
    pub object: usize,
    pub is_writable: bool,
    /// The pages that are in this process's page tables.
    pub touched: u64,
}

#[derive(Debug, Default)]
pub struct Shmem {
    pub objects: Vec<Object>,
}

impl Shmem {
    pub fn create(&mut self, maker: Maker, pages: usize, is_linked: bool) -> usize {
        self.objects.push(Object {
            maker,
            pages: pages as u64,
            is_linked,
            is_in_tmpfs: is_linked,
            is_unwitnessed: false,
            mapped_by: Vec::new(),
            touched_by: Vec::new(),
            scanned_by: Vec::new(),
        });
        self.objects.len() - 1
    }

    /// Maps an object and touches it all. Returns the faults that this takes.
    pub fn map(
        &mut self,
        space: &mut Space,
        object: usize,
        is_writable: bool,
        events: &mut Events,
    ) -> u64 {
        if space.mappings.iter().any(|it| it.object == object) {
            return 0;
        }
        let it = &mut self.objects[object];
        let is_writable = is_writable && it.maker != Maker::OtherUser;
        events.note(match it.maker {
            Maker::Step(step) if step == space.step => Event::SharedMemoryMapped,
            Maker::Step(_) => Event::SiblingsObjectMapped,
            Maker::SameUser if is_writable => Event::OtherJobsObjectMappedAsOwn,
            Maker::SameUser | Maker::OtherUser => Event::OtherJobsObjectMapped,
        });
        it.mapped_by.push(space.step);
        if is_writable && it.maker == Maker::SameUser {
            it.touched_by.push(space.step);
        }
        space.mappings.push(Mapping {
            object,
            is_writable,
            touched: it.pages,
        });
        it.pages
    }

    /// Returns the faults that it takes.
    pub fn touch(&self, space: &mut Space) -> u64 {
        let before = space.rss_shmem();
        for mapping in &mut space.mappings {
            mapping.touched = self.objects[mapping.object].pages;
        }
        space.rss_shmem() - before
    }

    /// One of the tmpfs files whose makers are chosen.
    pub fn file(&self, index: usize, is_chosen: impl Fn(Maker) -> bool) -> Option<usize> {
        let is_it = |it: &usize| self.objects[*it].is_linked && is_chosen(self.objects[*it].maker);
        let files: Vec<usize> = (0..self.objects.len()).filter(is_it).collect();
        files.get(index % files.len().max(1)).copied()
    }

    pub fn unlink(&mut self, index: usize, is_chosen: impl Fn(Maker) -> bool) {
        if let Some(object) = self.file(index, is_chosen) {
            self.objects[object].is_linked = false;
        }
    }

    /// Frees the objects that have neither a name nor a mapping.
    pub fn free_unused(&mut self, spaces: &[Space], events: &mut Events) {
        for (index, object) in self.objects.iter_mut().enumerate() {
            let is_mapped = || {
                spaces
                    .iter()
                    .flat_map(|it| &it.mappings)
                    .any(|it| it.object == index)
            };
            if object.pages > 0 && !object.is_linked && !is_mapped() {
                object.pages = 0;
                events.note_if(object.is_unwitnessed, Event::FleetingTmpfsFile);
                events.note(match object.maker {
                    Maker::Step(_) => Event::SharedMemoryFreed,
                    Maker::SameUser | Maker::OtherUser => Event::OtherJobsObjectFreed,
                });
            }
        }
    }

    pub fn pages(&self, is_chosen: impl Fn(&Object) -> bool) -> u64 {
        self.objects
            .iter()
            .filter(|it| is_chosen(it))
            .map(|it| it.pages)
            .sum()
    }
}
