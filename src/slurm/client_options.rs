//! The options of the sbatch, salloc or srun that has loaded us, as it has worked them out from its
//! command line, its environment and a script.

use std::ffi::{CStr, CString, c_char, c_void};

use super::symbol::host_symbol;

type IsSet = unsafe extern "C" fn(*mut c_void, *const c_char) -> bool;
type Get = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_char;
type Free = unsafe extern "C" fn(*mut *mut c_char);

/// The calls that Slurm offers its cli_filter plugins. They need no knowledge of any layout.
pub struct ClientOptions {
    options: *mut c_void,
    is_set: IsSet,
    get: Get,
    free: Free,
}

impl ClientOptions {
    /// `None` in any other program, where the name `opt` may mean something else.
    pub fn get() -> Option<Self> {
        let program = std::env::current_exe().ok()?;
        let name = program.file_name()?.to_str()?;
        ["sbatch", "salloc", "srun"]
            .iter()
            .find(|it| name.starts_with(**it))?;
        // SAFETY: in these programs of every known release, `opt` is their `slurm_opt_t`, and the
        // functions have these signatures.
        unsafe {
            Some(Self {
                options: host_symbol(c"opt")?,
                is_set: host_symbol(c"slurm_option_isset")?,
                get: host_symbol(c"slurm_option_get")?,
                free: host_symbol(c"slurm_xfree")?,
            })
        }
    }

    /// The value of an option that is set, by its long name.
    pub fn value(&self, name: &str) -> Option<Vec<u8>> {
        let name = CString::new(name).ok()?;
        // SAFETY: both calls only read, and take any name. The text is null or ours to free.
        unsafe {
            if !(self.is_set)(self.options, name.as_ptr()) {
                return None;
            }
            let mut text = (self.get)(self.options, name.as_ptr());
            let value = (!text.is_null()).then(|| CStr::from_ptr(text).to_bytes().to_vec());
            (self.free)(&mut text);
            Some(value.unwrap_or_default())
        }
    }
}
