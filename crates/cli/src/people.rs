//! Users and groups by name.

use std::process::Command;

use steptally_core::name::printable;

/// A static glibc would load this machine's name service modules, and crash in those that were
/// built for another release. So the static file asks `getent`.
const IS_STATIC: bool = cfg!(target_feature = "crt-static");

pub fn user_name(uid: u32) -> String {
    let name = if IS_STATIC {
        entry("passwd", &uid.to_string()).map(|(name, _)| name)
    } else {
        uzers::get_user_by_uid(uid).map(|it| it.name().to_string_lossy().into_owned())
    };
    name.map_or(uid.to_string(), |it| printable(&it))
}

pub fn group_name(gid: u32) -> String {
    let name = if IS_STATIC {
        entry("group", &gid.to_string()).map(|(name, _)| name)
    } else {
        uzers::get_group_by_gid(gid).map(|it| it.name().to_string_lossy().into_owned())
    };
    name.map_or(gid.to_string(), |it| printable(&it))
}

pub fn parse_user(text: &str) -> Result<u32, &'static str> {
    let named = if IS_STATIC {
        entry("passwd", text).map(|(_, uid)| uid)
    } else {
        uzers::get_user_by_name(text).map(|it| it.uid())
    };
    named
        .or(text.parse().ok())
        .ok_or("there is no such user; give a name or a uid")
}

/// Looks up a user by name or by id, and returns both.
fn entry(database: &str, key: &str) -> Option<(String, u32)> {
    let output = Command::new("getent").args([database, "--", key]).output();
    let line = String::from_utf8_lossy(&output.ok()?.stdout).into_owned();
    let mut fields = line.split(':');
    Some((fields.next()?.to_owned(), fields.nth(1)?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn getent_finds_names_and_ids_and_takes_no_key_for_an_option() {
        for key in ["root", "0"] {
            assert_eq!(entry("passwd", key), Some((user_name(0), 0)));
        }
        assert_eq!(entry("passwd", "--service=files"), None);
    }
}
