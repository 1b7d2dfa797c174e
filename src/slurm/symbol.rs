//! Looks up functions and variables at run time, as not every host program has them.

use std::ffi::{CStr, c_void};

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

/// Looks up a [`symbol`] in the host program.
///
/// # Safety
/// As for [`symbol`].
pub unsafe fn host_symbol<T: Copy>(name: &CStr) -> Option<T> {
    // SAFETY: passed on to the caller.
    unsafe { symbol(libc::RTLD_DEFAULT, name) }
}
