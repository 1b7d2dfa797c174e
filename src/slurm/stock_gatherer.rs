//! Slurm's own `jobacct_gather/linux`, which still supplies energy, GPU, disk and the rest.

use std::ffi::{CStr, CString, c_char, c_int, c_void};

use steptally_slurm::conf::SlurmConf;
use steptally_slurm::release::Service;

use super::release::Release;
use super::symbol::{host_symbol, symbol};

const FILE: &str = "jobacct_gather_linux.so";

#[derive(Debug, Clone, Copy)]
pub struct StockGatherer {
    /// See `jobacct_gather_p_poll_data` in the gather role for the three words.
    pub poll_data: unsafe extern "C" fn(*mut c_void, u64, u64, u64),
    pub endpoll: unsafe extern "C" fn() -> c_int,
    pub add_task: unsafe extern "C" fn(libc::pid_t, *mut c_void) -> c_int,
    pub stat_job: Option<unsafe extern "C" fn(*mut c_void)>,
    pub fini: Option<unsafe extern "C" fn()>,
}

impl StockGatherer {
    pub fn load() -> Result<Self, String> {
        let release = Release::running();
        if release.service() == Service::None {
            return Err(format!(
                "jobacct_gather/steptally does not know Slurm {release}, and gathers nothing; \
                 set JobAcctGatherType to a stock gatherer"
            ));
        }
        let configured = SlurmConf::find().and_then(|it| it.get("plugindir").map(str::to_owned));
        let folders = configured.or_else(built_in_folder).unwrap_or_default();
        let paths = folders
            .split(':')
            .filter_map(|folder| CString::new(format!("{folder}/{FILE}")).ok());
        paths
            .into_iter()
            .find_map(|path| Self::open(&path))
            .ok_or_else(|| format!("cannot load {FILE} from {folders}"))
    }

    fn open(path: &CStr) -> Option<Self> {
        // SAFETY: it is a plugin of the running Slurm, loaded and started as Slurm would do it.
        unsafe {
            let library =
                Some(libc::dlopen(path.as_ptr(), libc::RTLD_LAZY)).filter(|it| !it.is_null())?;
            let stock = Self {
                poll_data: symbol(library, c"jobacct_gather_p_poll_data")?,
                endpoll: symbol(library, c"jobacct_gather_p_endpoll")?,
                add_task: symbol(library, c"jobacct_gather_p_add_task")?,
                stat_job: symbol(library, c"jobacct_gather_p_stat_job"),
                fini: symbol(library, c"fini"),
            };
            (symbol::<unsafe extern "C" fn() -> c_int>(library, c"init")?() == 0).then_some(stock)
        }
    }
}

fn built_in_folder() -> Option<String> {
    // SAFETY: the symbol is a `char *` to a string constant.
    unsafe {
        let folder = host_symbol::<*const *const c_char>(c"default_plugin_path")?.read();
        (!folder.is_null()).then(|| CStr::from_ptr(folder).to_string_lossy().into_owned())
    }
}

/// With OverMemoryKill, the stock poll would kill on its RSS sum before we could correct it.
pub fn lift_stock_limit() {
    const NEVER_REACHED_MIB: u64 = 1 << 34;
    // Slurm wants a step id that is not zero, and would use it only to kill.
    let step_id = [u64::MAX; 8];
    // SAFETY: the signature is the same in every known release, and no step id is larger than this.
    unsafe {
        let set = host_symbol::<unsafe extern "C" fn(*const u64, u64) -> c_int>(
            c"jobacct_gather_set_mem_limit",
        );
        set.map(|set| set(step_id.as_ptr(), NEVER_REACHED_MIB));
    }
}
