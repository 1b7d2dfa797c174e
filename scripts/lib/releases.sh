# The legs that run one and the same binary on a release of Slurm. Source it after legs.sh.
# shellcheck shell=bash disable=SC2154 # Lower-case variables come from legs.sh.

# reportseff, unmodified, as one file that any Python in the cluster can run.
add_reportseff() {
  local cache=${STEPTALLY_CACHE:-$HOME/.cache/steptally}/reportseff
  if [[ ! -x $cache/reportseff ]] && ! {
    python3 -m venv "$cache/venv" &&
      "$cache/venv/bin/pip" install --quiet --disable-pip-version-check --upgrade --target "$cache/code" reportseff &&
      python3 -m zipapp "$cache/code" --main reportseff.console:main --python '/usr/bin/env python3' \
        --output "$cache/reportseff"
  }; then
    echo "${0##*/}: cannot install reportseff, so its case is skipped" >&2
    return
  fi
  contents+=(--add "$cache/reportseff")
}

# Compiles the plugin, and our own declarations, against the headers in a folder. The staged build
# is left alone.
check_headers() {
  cc -fsyntax-only -I "$1" slurm-headers/check.c &&
    SLURM_INCLUDE_DIR=$1 cargo check --quiet --locked --workspace --lib
}

# release_legs RELEASE [SUITE]
# With no Debian suite, it takes the Slurm of this system. Makes the legs RELEASE-headers,
# RELEASE-roles (all three roles, with slurmdbd) and RELEASE-spank (the SPANK line alone).
release_legs() {
  local release=$1 suite=${2:-} started=$SECONDS status=0 root='' found
  local options=(--plugin-options enforce=kill --nodes 4)
  [[ -z ${LEGS:-} || " $LEGS" == *" $release-"* ]] || return 0
  if [[ -n $suite ]]; then
    root=$(tests/rig/tree "$suite") || status=$?
    options+=(--tree "$root")
  fi
  if ((status == 0)); then
    found=$(PATH=$PATH:/usr/sbin ${root:+chroot "$root"} slurmd -V) || status=$?
  fi
  if [[ $status != 0 || $found != *" $release."* ]]; then
    echo "== $release: skipped, as ${suite:-this system} has ${found:-no Slurm that can be installed}"
    record_leg "$release" "$cannot_start" "$started"
    return
  fi

  if is_wanted "$release-headers"; then
    echo "== $release-headers"
    check_headers "$root/usr/include" || status=1
    record_leg "$release-headers" "$status" "$started"
  fi
  # It mostly waits for Slurm's timers.
  scale=4 threads=5 in_background leg "$release-roles" 'slow accounting limits jobs storage removal' "${options[@]}" \
    --slurmdbd --task-plugin steptally --gather steptally --gather-params OverMemoryKill --conf PrologFlags=Contain
  scale=4 leg "$release-spank" 'processes limits rollout upkeep' "${options[@]}"
}
