# Links the plugin and the command for other machines than this one. Source it after common.sh.
# shellcheck shell=bash disable=SC2154 # cannot_start comes from common.sh.

# shellcheck source=packaging/architecture.sh
source packaging/architecture.sh

# That of RHEL 8.
readonly oldest_glibc=2.28
readonly old_glibc=${STEPTALLY_CACHE:-$HOME/.cache/steptally}/glibc-$oldest_glibc
readonly old_sysroot=$old_glibc/$machine-conda-linux-gnu/sysroot

# relink PACKAGE FILE FOLDER RUSTC-OPTION...
# Works in a copy of what `make` has built: no dependency is compiled again, and `make install`
# never finds the result.
relink() {
  local built=${CARGO_TARGET_DIR:-target}/release copy=${CARGO_TARGET_DIR:-target}/relinked
  if [[ $built/$2 -nt $copy/copied ]]; then
    rm -rf "$copy"
    mkdir "$copy"
    cp -a --reflink=auto "$built" "$copy"
    touch "$copy/copied"
  fi
  cargo rustc --quiet --release --locked --target-dir "$copy" --package "$1" -- -C strip=symbols "${@:4}"
  install -D -t "$3" "$copy/release/$2"
}

# link_for_old_glibc FOLDER
link_for_old_glibc() {
  # Debian's gcc looks in its own folders before the sysroot's, unless -B and -L say otherwise.
  local options=(-C "link-arg=--sysroot=$old_sysroot" -C "link-arg=-B$old_sysroot/usr/lib64"
    -L "$old_sysroot/usr/lib64" -L "$old_glibc/lib")
  if [[ ! -e $old_glibc/complete ]]; then
    echo "packages are linked against conda-forge's glibc $oldest_glibc:" \
      "put micromamba on the PATH, and run scripts/setup deb" >&2
    exit "$cannot_start"
  fi
  relink steptally-plugin libsteptally.so "$1" "${options[@]}"
  relink steptally-cli steptally "$1" "${options[@]}"
  packaging/check-glibc "$oldest_glibc" "$1/libsteptally.so"
  packaging/check-glibc "$oldest_glibc" "$1/steptally"
}
