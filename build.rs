//! Reads Slurm's headers with bindgen, and writes ours with cbindgen.

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    slurm_bindings()?.write_to_file(out.join("slurm.rs"))?;
    c_header(&out.join("steptally.h"))?;
    // Slurm calls dlclose right after the last hook, when an abandoned thread may still run.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    Ok(())
}

fn slurm_bindings() -> Result<bindgen::Bindings, String> {
    println!("cargo::rerun-if-env-changed=SLURM_INCLUDE_DIR");
    let include = env::var("SLURM_INCLUDE_DIR")
        .ok()
        .filter(|it| !it.is_empty());
    bindgen::builder()
        .header("slurm-headers/wrapper.h")
        .clang_args(include.map(|folder| format!("-I{folder}")))
        .allowlist_function("spank_(context|get_item|getenv|setenv|option_register)")
        .allowlist_function("slurm_(spank_log|info|error)")
        .allowlist_type("job_states|jobacct_data_type")
        .allowlist_var("SLURM_VERSION_NUMBER|JOB_STATE_BASE|NO_VAL")
        .allowlist_var("SLURM_(BATCH_SCRIPT|EXTERN_CONT|INTERACTIVE_STEP)")
        .prepend_enum_name(false)
        .layout_tests(false)
        .generate_comments(false)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()
        .map_err(|error| {
            format!(
                "cannot read Slurm's headers ({error}); install libslurm-dev or slurm-devel, \
                 or set SLURM_INCLUDE_DIR to the folder that holds slurm/spank.h"
            )
        })
}

fn c_header(path: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/api.rs");
    println!("cargo::rerun-if-changed=cbindgen.toml");
    let config = cbindgen::Config::from_file("cbindgen.toml")?;
    let header = cbindgen::Builder::new()
        .with_config(config)
        .with_src("src/api.rs")
        .generate()?;
    header.write_to_file(path);
    // `make header` asks for the committed copy to be rewritten.
    println!("cargo::rerun-if-env-changed=STEPTALLY_WRITE_HEADER");
    if env::var_os("STEPTALLY_WRITE_HEADER").is_some() {
        header.write_to_file("include/steptally.h");
    }
    Ok(())
}
