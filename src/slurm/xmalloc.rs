//! Reads what Slurm has allocated, by copying it through the kernel. A wrong pointer then gives
//! `None` and not a crash, so a layout that has moved does no harm.

use steptally_core::name::escape;

/// xmalloc puts this and the size before each block, a word each.
const MAGIC: usize = 0x42;
const WORD: usize = size_of::<usize>();
/// No block that we read whole is larger.
const MOST_BYTES: usize = 1 << 20;

fn copy(address: usize, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    let part = |start: *mut u8| libc::iovec {
        iov_base: start.cast(),
        iov_len: length,
    };
    let (to, from) = (part(bytes.as_mut_ptr()), part(address as *mut u8));
    // SAFETY: the kernel checks the source, and writes no more than `bytes` holds.
    let copied = unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) };
    (copied == length as isize).then_some(bytes)
}

/// The word at any address.
pub fn word_at(address: usize) -> Option<usize> {
    Block(copy(address, WORD)?).word(0)
}

/// The size of the block that starts at `address`, if one does.
pub fn size_at(address: usize) -> Option<usize> {
    let header = Block(copy(address.checked_sub(2 * WORD)?, 2 * WORD)?);
    header.word(WORD).filter(|_| header.word(0) == Some(MAGIC))
}

/// A copy of a block. Each field is `None` if its offset is past the end.
#[derive(Debug)]
pub struct Block(Vec<u8>);

impl Block {
    pub fn at(address: usize) -> Option<Self> {
        let size = size_at(address).filter(|it| *it <= MOST_BYTES)?;
        copy(address, size).map(Self)
    }

    /// The first item of an array, if the block is exactly `count` items of `size` bytes.
    pub fn first_of(address: usize, count: usize, size: usize) -> Option<Self> {
        size_at(address).filter(|it| count > 0 && count.checked_mul(size) == Some(*it))?;
        copy(address, size).map(Self)
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    fn bytes<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.0.get(offset..)?.first_chunk().copied()
    }

    pub fn u16(&self, offset: usize) -> Option<u16> {
        self.bytes(offset).map(u16::from_ne_bytes)
    }

    pub fn u32(&self, offset: usize) -> Option<u32> {
        self.bytes(offset).map(u32::from_ne_bytes)
    }

    pub fn u64(&self, offset: usize) -> Option<u64> {
        self.bytes(offset).map(u64::from_ne_bytes)
    }

    pub fn time(&self, offset: usize) -> Option<i64> {
        self.bytes(offset).map(i64::from_ne_bytes)
    }

    pub fn word(&self, offset: usize) -> Option<usize> {
        self.bytes(offset).map(usize::from_ne_bytes)
    }

    /// The block that the pointer at `offset` points to.
    pub fn follow(&self, offset: usize) -> Option<Self> {
        Self::at(self.word(offset)?)
    }

    pub fn as_c_str(&self) -> Option<&std::ffi::CStr> {
        std::ffi::CStr::from_bytes_until_nul(&self.0).ok()
    }

    /// The string at `offset`, escaped. The inner `None` is a null pointer, and the outer one is
    /// anything else that is no string of Slurm's.
    pub fn text(&self, offset: usize) -> Option<Option<String>> {
        match self.word(offset)? {
            0 => Some(None),
            address => Some(Some(escape(Self::at(address)?.as_c_str()?.to_bytes()))),
        }
    }
}

/// Makes a block as xmalloc does, and never frees it.
#[cfg(test)]
pub fn leak(size: usize, fields: &[(usize, &[u8])]) -> usize {
    let mut bytes = [MAGIC, size].map(usize::to_ne_bytes).concat();
    bytes.resize(2 * WORD + size, 0);
    for (offset, field) in fields {
        bytes[2 * WORD + offset..][..field.len()].copy_from_slice(field);
    }
    std::hint::black_box(bytes.leak())
        .as_ptr()
        .expose_provenance()
        + 2 * WORD
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_start_of_a_block_can_be_read() {
        let address = leak(32, &[(4, &7_u32.to_ne_bytes())]);
        let block = Block::at(address).unwrap();
        assert_eq!((block.u32(4), block.u32(29)), (Some(7), None));
        for wrong in [0, 8, 4096, address + 16, usize::MAX] {
            assert!(Block::at(wrong).is_none(), "{wrong:#x}");
        }
    }
}
