//! `maps`, `smaps` and `smaps_rollup`. Reading them takes the process's mmap lock, and can block.

use steptally_accounting::observation::PageDetail;

use super::text::{in_radix, kib, kib_to_bytes, number, values, words};

/// A line of `maps`, or a heading in `smaps`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mapping<'a> {
    pub start: u64,
    pub end: u64,
    pub is_accessible: bool,
    pub is_writable: bool,
    pub is_executable: bool,
    pub is_shared: bool,
    pub offset: u64,
    pub device: u64,
    pub inode: u64,
    /// The path, up to its first space.
    pub path: &'a [u8],
}

impl<'a> Mapping<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let hex_pair = |word: &[u8], separator: u8| {
            let mut halves = word
                .splitn(2, |byte| *byte == separator)
                .map(|it| in_radix(it, 16));
            Some((halves.next()??, halves.next()??))
        };
        let mut fields = words(line);
        let (start, end) = hex_pair(fields.next()?, b'-').filter(|(start, end)| start <= end)?;
        let permissions = fields.next()?;
        let offset = in_radix(fields.next()?, 16)?;
        let (major, minor) = hex_pair(fields.next()?, b':')?;
        Some(Self {
            start,
            end,
            is_accessible: !permissions.starts_with(b"---"),
            is_writable: permissions.contains(&b'w'),
            is_executable: permissions.contains(&b'x'),
            is_shared: permissions.ends_with(b"s"),
            offset,
            device: rustix::fs::makedev(major as u32, minor as u32),
            inode: number(fields.next()?)?,
            path: fields.next().unwrap_or_default(),
        })
    }
}

/// From `smaps_rollup`. Anonymous pages are dirty unless swap or `MADV_FREE` has cleaned them.
pub fn page_detail(rollup: &[u8], node_has_swap: bool) -> Option<PageDetail> {
    let keys = [
        "Rss",
        "Pss",
        "Pss_Anon",
        "Shared_Clean",
        "Shared_Dirty",
        "Anonymous",
        "LazyFree",
        "Private_Hugetlb",
        "Swap",
        "SwapPss",
    ];
    let [
        rss,
        pss,
        pss_anon,
        clean,
        dirty,
        anon,
        lazy,
        hugetlb,
        swap,
        swap_pss,
    ] = values(rollup, keys);
    let (anon, lazy_bytes) = (kib(Some(anon?)), kib(lazy));
    // Before Linux 5.3 the share is known only for all kinds of pages together.
    let (low, high) = match pss_anon {
        Some(_) => (kib(pss_anon), kib(pss_anon)),
        None => (
            kib(pss)
                .saturating_sub(kib(rss).saturating_sub(anon))
                .min(anon),
            kib(pss).min(anon),
        ),
    };
    let clean_anon = if node_has_swap {
        kib(clean)
    } else {
        kib(clean).min(lazy_bytes)
    };
    let shared_swap = kib(swap).min(kib(swap).saturating_sub(kib(swap_pss)).saturating_mul(2));
    // A page that two or more share adds at most a half to the proportional share.
    let by_share = anon.saturating_sub(low).saturating_mul(2);
    let with_swap = |bytes: u64| bytes.saturating_add(kib(swap_pss));
    Some(PageDetail {
        walked_bytes: anon.saturating_add(kib(swap)),
        shared_bytes: dirty
            .map_or(by_share, |it| kib_to_bytes(it).saturating_add(clean_anon))
            .min(by_share)
            .saturating_add(shared_swap),
        // The kernel rounds the share down to a KiB.
        proportional_bytes: pss
            .or(pss_anon)
            .map(|_| (with_swap(low), with_swap(high).saturating_add(1024))),
        lazily_freed_bytes: lazy.map(kib_to_bytes),
        exclusive_hugetlb_bytes: kib(hugetlb),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_is_told_from_the_figures_below_it() {
        let mapping =
            Mapping::parse(b"7f00-9f00 rw-s 00001000 00:01 2049   /memfd:a b (deleted)").unwrap();
        assert_eq!(
            (mapping.end - mapping.start, mapping.offset, mapping.inode),
            (0x2000, 0x1000, 2049)
        );
        assert!(mapping.is_shared && mapping.path == b"/memfd:a");
        assert_eq!(Mapping::parse(b"Rss:   4 kB"), None);
    }

    #[test]
    fn an_old_kernels_share_is_a_range() {
        let old = b"Rss: 1100 kB\nPss: 560 kB\nShared_Clean: 100 kB\nShared_Dirty: 990 kB\nAnonymous: 1000 kB\n";
        let detail = page_detail(old, false).unwrap();
        assert_eq!(detail.proportional_bytes, Some((460 << 10, 561 << 10)));
        assert_eq!(detail.shared_bytes, 990 << 10);
        assert_eq!(detail.walked_bytes, 1000 << 10);
        assert_eq!(page_detail(b"", false), None);
    }

    #[test]
    fn figures_that_disagree_still_give_an_ordered_range() {
        let detail = page_detail(b"Rss: 1 kB\nPss: 5 kB\nAnonymous: 1 kB\n", false).unwrap();
        assert_eq!(detail.proportional_bytes, Some((1024, 2048)));
    }
}
