# Runs the real-Slurm suites in legs, one cluster each, and adds up the results.
# shellcheck shell=bash

# shellcheck source=scripts/lib/common.sh
source "${BASH_SOURCE[0]%/*}/common.sh"

# Builds what the legs need. The arguments go to the test program: a name filter, say.
prepare_legs() {
  local program
  test_arguments=("$@")
  need_staged_prefix
  build_workloads
  cargo build --quiet --package steptally-slurm-tests
  tests=${CARGO_TARGET_DIR:-target}/debug/steptally-slurm-tests
  contents=(--prefix "$prefix" --add "$tests" --add build/workload --add build/mask-cgroup-files.so)
  for program in tests/workloads/programs/pool.py build/mpi-ring build/share; do
    [[ ! -e $program ]] || contents+=(--add "$program")
  done
  work=$(mktemp -d)
  results=$work/results
  trap 'jobs -pr | xargs -r kill; wait; rm -rf "$work"' EXIT
}

# The same plugin, but that it panics where a test asks it to.
add_panicky_build() {
  # Packages as in `make test`, whose dependencies are then not built again.
  cargo build --quiet --locked --workspace --exclude steptally-slurm-tests --lib --features steptally-plugin/test-panics
  strip -o build/steptally-panics.so "${CARGO_TARGET_DIR:-target}/debug/libsteptally.so"
  contents+=(--add build/steptally-panics.so)
}

# leg NAME SUITES [CLUSTER-OPTION...]
# These variables adjust it: rig (cluster or guest), threads, scale, denied (what slurmd must do
# without, among perf, pidfd and kcmp), masked (files of the memory cgroup to hide).
leg() {
  local name=$1 suites=$2 started=$SECONDS status=0 options=("${@:3}") before=()
  is_wanted "$name" || return 0
  [[ -n $(TEST_SUITES=$suites "$tests" --list "${test_arguments[@]}") ]] || return 0
  [[ -z ${denied:-} ]] || options+=(--slurmd-wrapper "workload deny $denied --")
  # shellcheck disable=SC2016 # The shell inside the cluster expands these.
  [[ -z ${masked:-} ]] || before=(sh -ec '
    sed -i "1i required $RIG_DIR/prefix/bin/mask-cgroup-files.so $0" "$RIG_DIR/plugstack.conf"; exec "$@"' "$masked")

  echo "== $name: $suites"
  "tests/rig/${rig:-cluster}" "${contents[@]}" "${options[@]}" -- "${before[@]}" \
    env "TEST_SUITES=$suites" "TEST_SCALE=${scale:-1}" "TEST_DENIED=${denied:-}${masked:+,cgroup}" \
    "TEST_REPEATS=${TEST_REPEATS:-1}" "${tests##*/}" --color never --test-threads "${threads:-3}" \
    "${test_arguments[@]}" </dev/null | tee "$work/$name.log" || status=$?
  record_leg "$name" "$status" "$started"
}

is_wanted() { [[ -z ${LEGS:-} || " $LEGS " == *" $1 "* ]]; }

# record_leg NAME EXIT-STATUS STARTED
record_leg() {
  local verdict
  case $2 in
    0) verdict=ok ;;
    "$cannot_start") verdict=skipped ;;
    *) verdict=FAILED ;;
  esac
  printf '%-8s %-14s %4d s\n' "$verdict" "$1" $((SECONDS - $3)) >>"$results"
}

# The command's output comes in one piece when it ends.
in_background() {
  (output=$("$@" 2>&1); [[ -z $output ]] || echo "$output") &
}

finish_legs() {
  wait
  [[ -s $results ]] || { echo "${0##*/}: no test matches" >&2; return 2; }
  echo "== legs"
  cat "$results"
  # Again and briefly, as the end of a long log is all that some readers get.
  awk 'FNR == 1 || /^failures:/ { left = 0 }
    /^---- / { leg = FILENAME; gsub(/.*\/|\.log$/, "", leg); print leg ": " $2; left = 6; next }
    NF && left-- > 0 { print "    " substr($0, 1, 300) }' /dev/null "$work"/*.log 2>/dev/null || true
  ! grep -q '^FAILED' "$results"
}
