//! Users and groups by name.

use steptally_core::name::printable;

pub fn user_name(uid: u32) -> String {
    let user = uzers::get_user_by_uid(uid);
    user.map_or(uid.to_string(), |it| {
        printable(&it.name().to_string_lossy())
    })
}

pub fn group_name(gid: u32) -> String {
    let group = uzers::get_group_by_gid(gid);
    group.map_or(gid.to_string(), |it| {
        printable(&it.name().to_string_lossy())
    })
}

pub fn parse_user(text: &str) -> Result<u32, &'static str> {
    let named = uzers::get_user_by_name(text).map(|it| it.uid());
    named
        .or(text.parse().ok())
        .ok_or("there is no such user; give a name or a uid")
}
