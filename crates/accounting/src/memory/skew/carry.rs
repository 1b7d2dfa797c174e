//! An amount that belongs to this interval or to the next, and so counts in both.

#[derive(Debug, Clone, Copy, Default)]
pub struct Carry(pub u64);

impl Carry {
    /// `bytes` and the amount of the call before.
    pub fn with(&mut self, bytes: u64) -> u64 {
        bytes + std::mem::replace(&mut self.0, bytes)
    }
}
