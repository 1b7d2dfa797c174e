# The releases of Slurm that the tests run, and where each comes from. Source it after common.sh.
# shellcheck shell=bash disable=SC2034,SC2154 # Variables are shared with the scripts that source this.

readonly releases=(24.11 26.05 22.05)
# The Debian suite that has each. 22.05 is the Slurm of this system.
declare -rA suite_of=([20.11]=bullseye [22.05]='' [24.11]=trixie [26.05]=sid)
# The task and gather roles beside the SPANK line, with all of Slurm that they work with.
readonly all_roles=(--slurmdbd --task-plugin steptally --gather steptally --gather-params OverMemoryKill
  --conf PrologFlags=Contain)

# tree_of RELEASE    Prints the Debian tree that has it, or nothing if this system has.
tree_of() {
  local suite=${suite_of[$1]} tree='' found=''
  if [[ -z $suite ]] || tree=$(tests/rig/tree "$suite"); then
    found=$(PATH=$PATH:/usr/sbin ${tree:+chroot "$tree"} slurmd -V) || true
  fi
  if [[ $found != *" $1."* ]]; then
    echo "${suite:-this system} has ${found:-no Slurm that can be run here}, and not $1" >&2
    return "$cannot_start"
  fi
  echo "$tree"
}

# check_headers RELEASE    Compiles our own declarations against its headers.
check_headers() {
  local tree
  tree=$(tree_of "$1") && cc -fsyntax-only -I "$tree/usr/include" slurm-headers/check.c
}

# build_against RELEASE
# Compiles the plugin, and our own declarations, against its headers. The staged build is left alone.
build_against() {
  local tree
  tree=$(tree_of "$1") || return
  # As a test, so that nothing but the plugin has to be compiled after `cargo test`.
  check_headers "$1" &&
    SLURM_INCLUDE_DIR=$tree/usr/include cargo test --quiet --locked --workspace --lib --no-run
}
