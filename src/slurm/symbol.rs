//! Looks up functions and variables at run time, as not every host program has them.

use std::ffi::{CStr, OsStr, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// Looks up a symbol that not every host program or release has.
///
/// # Safety
/// `T` must be a pointer type that fits the symbol in the running release.
pub unsafe fn symbol<T: Copy>(library: *mut c_void, name: &CStr) -> Option<T> {
    const { assert!(size_of::<T>() == size_of::<*mut c_void>()) };
    // SAFETY: `name` ends in NUL, and the caller vouches for the library and for `T`.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

/// The file from which Slurm loaded the plugin.
pub fn own_file() -> Option<PathBuf> {
    let mut info = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: dladdr fills `info` if it succeeds, with a name that lasts as long as the library.
    let name = unsafe {
        let is_found = libc::dladdr(own_file as *const c_void, info.as_mut_ptr()) != 0;
        is_found.then(|| CStr::from_ptr(info.assume_init().dli_fname))
    };
    Some(OsStr::from_bytes(name?.to_bytes()).into())
}

/// Looks up a [`symbol`] in the host program.
///
/// # Safety
/// As for [`symbol`].
pub unsafe fn host_symbol<T: Copy>(name: &CStr) -> Option<T> {
    // SAFETY: passed on to the caller.
    unsafe { symbol(libc::RTLD_DEFAULT, name) }
}
