# Shared by the scripts that run steptally in the rig. Leaves the caller at the top of the checkout.
# shellcheck shell=bash

cd "$(dirname "$(realpath "$0")")/.." || exit

readonly prefix=build/stage/usr/local
# What tests/rig/cluster, tree and guest exit with when this machine cannot run them.
# shellcheck disable=SC2034 # Used by the scripts that source this.
readonly cannot_start=77

need_staged_prefix() {
  [[ -x $prefix/bin/steptally ]] || { echo "${0##*/}: nothing in $prefix; run make stage first" >&2; exit 2; }
}

build_workloads() { make --silent --no-print-directory -C tests/workloads; }

# choose_way slurm|own|none    Whose memory cgroup steps get, where the kernel enforces no limit.
# shellcheck disable=SC2034 # Used by the scripts that source this.
choose_way() {
  case $1 in
    slurm) way_name="Slurm's cgroup" way_options=(--cgroups v1 --constrain no --gather cgroup) ;;
    # Without v1, the rig would quietly give none.
    own) way_name='own cgroup' way_options=(--cgroups v1 --constrain no --proctrack linuxproc) ;;
    none) way_name='no cgroup' way_options=(--hide-cgroups) ;;
  esac
}

# prmon is packaged by conda-forge but not by Debian. If it can be had, sets prmon_options to the
# cluster's options that bring it in.
find_prmon() {
  local home=${STEPTALLY_CACHE:-$HOME/.cache/steptally}/prmon prmon
  prmon=$(command -v prmon) || prmon=$home/bin/prmon
  if [[ ! -x $prmon ]] && command -v micromamba >/dev/null; then
    echo "${0##*/}: installing prmon in $home" >&2
    micromamba create --quiet --yes --prefix "$home" --channel conda-forge prmon >&2 || true
  fi
  [[ -x $prmon ]] || { echo "${0##*/}: prmon skipped: it is not installed, and neither is micromamba" >&2; return 1; }
  # The rig's user may not be able to reach conda's libraries where they are.
  mapfile -t prmon_options < <(ldd "$prmon" | awk '$3 ~ /bin\/\.\.\/lib/ { print "--add"; print $3 }')
  prmon_options+=(--add "$prmon")
}

describe_machine() {
  local slurm processor
  slurm=$(PATH=$PATH:/usr/sbin SLURM_CONF=/dev/null slurmd -V)
  processor=$(awk -F': ' '/^model name/ { print $2; exit }' /proc/cpuinfo)
  echo "$slurm, Linux $(uname -r), $(nproc) cores of $processor."
}
