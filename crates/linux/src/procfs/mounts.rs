//! `/proc/PID/mountinfo`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::text::{in_radix, lines, number};
use crate::root::Root;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    pub device: u64,
    /// The folder of the file system that shows at `point`.
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    pub options: String,
}

/// Our mounts in the order of mounting, so a later one may hide an earlier one. Their mount
/// points are below `root`.
pub fn mounts(root: &Root) -> Vec<Mount> {
    let listed = parse(&std::fs::read(root.proc("self/mountinfo")).unwrap_or_default());
    let below_root = |mount: Mount| Mount {
        point: root.resolve(mount.point),
        ..mount
    };
    listed.into_iter().map(below_root).collect()
}

pub fn parse(mountinfo: &[u8]) -> Vec<Mount> {
    lines(mountinfo).filter_map(parse_line).collect()
}

fn parse_line(line: &[u8]) -> Option<Mount> {
    // Not `words`: the kernel leaves a carriage return or a form feed in a path as it is.
    let mut fields = line.split(|byte| *byte == b' ').skip(2);
    let mut device = fields.next()?.split(|byte| *byte == b':').map(number);
    let device = rustix::fs::makedev(device.next()?? as u32, device.next()?? as u32);
    let (root, point) = (unescape(fields.next()?), unescape(fields.next()?));
    let mut fields = fields
        .skip_while(|field| *field != b"-")
        .map(String::from_utf8_lossy);
    let (kind, options) = (fields.nth(1)?.into_owned(), fields.last()?.into_owned());
    Some(Mount {
        device,
        root,
        point,
        kind,
        options,
    })
}

/// Spaces and the like are written as `\040`.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    while let [first, rest @ ..] = field {
        let escaped = rest
            .get(..3)
            .filter(|_| *first == b'\\')
            .and_then(|it| in_radix(it, 8));
        path.push(escaped.map_or(*first, |byte| byte as u8));
        field = &rest[if escaped.is_some() { 3 } else { 0 }..];
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn optional_fields_and_escapes_are_understood() {
        let mounts = parse(
            b"36 35 0:31 /a /mnt/my\\040disk rw shared:1 master:2 - cgroup none rw,memory\nbad\n",
        );
        assert_eq!(mounts.len(), 1);
        assert_eq!(mounts[0].point, PathBuf::from("/mnt/my disk"));
        assert_eq!(
            (mounts[0].kind.as_str(), mounts[0].options.as_str()),
            ("cgroup", "rw,memory")
        );
    }

    #[test]
    fn only_a_space_ends_a_path() {
        let mounts = parse(b"36 35 0:31 / /a\r-\x0ctmpfs rw - fuse none rw\n");
        assert_eq!(mounts[0].point, PathBuf::from("/a\r-\x0ctmpfs"));
        assert_eq!(mounts[0].kind, "fuse");
    }
}
