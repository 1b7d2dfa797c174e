# The legs that run the packaged plugin. Source it after legs.sh.
# shellcheck shell=bash disable=SC2154 # Variables are shared with legs.sh.

# Unpacks the .deb, and puts the test programs beside its command. They are static, as 20.11's Debian
# has an older glibc than this system.
unpack_package() {
  local package bin=$work/package/usr/bin
  package=$(packaging/build deb) &&
    cargo rustc --quiet --locked --package steptally-slurm-tests -- -C target-feature=+crt-static &&
    make --silent --no-print-directory -C tests/workloads OUT=../../build/static CFLAGS='-O2 -static' \
      ../../build/static/workload &&
    dpkg-deb --extract "$package" "$work/package" &&
    cp "${CARGO_TARGET_DIR:-target}/debug/steptally-slurm-tests" build/static/workload "$bin"
}

# packaged_leg NAME SUITES [CLUSTER-OPTION...]    As `leg`. Without a package, it fails.
packaged_leg() {
  # shellcheck disable=SC2034 # `leg` reads it.
  local contents=(--prefix "$work/package/usr")
  is_wanted "$1" || return 0
  if [[ ! -d $work/package ]]; then
    mkdir "$work/package"
    unpack_package || true
  fi
  leg "$@"
}
