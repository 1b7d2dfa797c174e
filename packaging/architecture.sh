# The architecture that rustc builds for, as each tool names it.
# shellcheck shell=bash disable=SC2034 # Used by the scripts that source this.

machine=$(rustc --print host-tuple)
readonly machine=${machine%%-*}
case $machine in
  x86_64) readonly deb_architecture=amd64 conda_platform=linux-64 loader=ld-linux-x86-64.so.2 ;;
  aarch64) readonly deb_architecture=arm64 conda_platform=linux-aarch64 loader=ld-linux-aarch64.so.1 ;;
  *) echo "packages can be built for x86_64 and aarch64, and not for $machine" >&2; exit 77 ;;
esac
