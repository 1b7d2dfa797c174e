//! A set of page frames, at one bit each: 32 MiB for a terabyte.

use std::collections::BTreeMap;
use std::ops::Range;

const BLOCK_WORDS: usize = 512;
const BLOCK_FRAMES: u64 = BLOCK_WORDS as u64 * 64;

#[derive(Debug, Default)]
pub struct FrameSet {
    blocks: Vec<[u64; BLOCK_WORDS]>,
    /// Where in `blocks` each numbered block is.
    places: BTreeMap<u64, usize>,
    /// The entry of `places` that was used last. Neighbouring pages mostly share it.
    last: Option<(u64, usize)>,
    len: u64,
}

impl FrameSet {
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Returns whether it is new.
    pub fn insert(&mut self, frame: u64) -> bool {
        let place = self.place(frame).unwrap_or_else(|| {
            self.places.insert(frame / BLOCK_FRAMES, self.blocks.len());
            self.blocks.push([0; BLOCK_WORDS]);
            self.blocks.len() - 1
        });
        let (word, bit) = self.word(place, frame);
        let is_new = *word & bit == 0;
        *word |= bit;
        self.len += u64::from(is_new);
        is_new
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, frame: u64) -> bool {
        let Some(place) = self.place(frame) else {
            return false;
        };
        let (word, bit) = self.word(place, frame);
        let was_there = *word & bit != 0;
        *word &= !bit;
        self.len -= u64::from(was_there);
        was_there
    }

    /// Ranges that cover the set, with no gap in them of 128 frames or more.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for (number, place) in &self.places {
            let words = (number * BLOCK_FRAMES..)
                .step_by(64)
                .zip(self.blocks[*place]);
            for (first, word) in words.filter(|(_, word)| *word != 0) {
                let start = first + u64::from(word.trailing_zeros());
                let end = first + 64 - u64::from(word.leading_zeros());
                match ranges.last_mut() {
                    Some(last) if last.end + 64 > first => last.end = end,
                    _ => ranges.push(start..end),
                }
            }
        }
        ranges
    }

    fn place(&mut self, frame: u64) -> Option<usize> {
        let number = frame / BLOCK_FRAMES;
        if self.last.is_none_or(|(last, _)| last != number) {
            self.last = Some((number, *self.places.get(&number)?));
        }
        self.last.map(|(_, place)| place)
    }

    fn word(&mut self, place: usize, frame: u64) -> (&mut u64, u64) {
        let index = (frame % BLOCK_FRAMES / 64) as usize;
        (&mut self.blocks[place][index], 1 << (frame % 64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_frame_counts_once_and_near_ones_share_a_range() {
        let mut set = FrameSet::default();
        let frames = [1 << 40, 5, 70, 5, 300, BLOCK_FRAMES - 1, BLOCK_FRAMES];
        assert_eq!(frames.iter().filter(|it| set.insert(**it)).count(), 6);
        let across = BLOCK_FRAMES - 1..BLOCK_FRAMES + 1;
        assert_eq!(
            set.ranges(),
            [5..71, 300..301, across, 1 << 40..(1 << 40) + 1]
        );
        assert!(set.remove(70) && !set.remove(70) && !set.remove(1 << 50));
        assert_eq!(set.len(), 5);
    }
}
