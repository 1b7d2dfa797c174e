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
