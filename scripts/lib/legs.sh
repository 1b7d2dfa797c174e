# Runs tests in legs, most of them one cluster each, and adds up the results.
# shellcheck shell=bash

# shellcheck source=scripts/lib/common.sh
source "${BASH_SOURCE[0]%/*}/common.sh"
# shellcheck source=scripts/lib/releases.sh
source scripts/lib/releases.sh

# Builds what the legs need. The arguments go to the test program: a name filter, say.
prepare_legs() {
  local program for_gpus
  test_arguments=("$@")
  need_staged_prefix
  build_workloads
  # With the whole workspace's features, so that it shares its dependencies with `cargo test`.
  cargo build --quiet --locked --workspace --bin steptally-slurm-tests
  work=$(mktemp -d build/legs.XXXXXX)
  trap end_legs EXIT
  # A copy, as cargo may run again while the legs do.
  tests=$work/steptally-slurm-tests
  cp "${CARGO_TARGET_DIR:-target}/debug/steptally-slurm-tests" "$tests"
  contents=(--prefix "$prefix" --add "$tests" --add build/workload --add build/mask-cgroup-files.so)
  for program in tests/workloads/programs/pool.py build/mpi-ring build/share; do
    [[ ! -e $program ]] || contents+=(--add "$program")
  done
  for_gpus=$(tests/gpus/build)
  for program in $for_gpus; do contents+=(--add "$program"); done
}

end_legs() {
  local group
  for group in $(jobs -pr); do kill -- "-$group" 2>/dev/null || true; done
  wait
  rm -f "$tests"
  if grep -qs '^FAILED' "$work"/*.result; then echo "The logs are in $work."; else rm -rf "$work"; fi
}

# LEGS holds names, or patterns such as v1*.
is_wanted() {
  local pattern patterns
  read -ra patterns <<<"${LEGS:-*}"
  for pattern in "${patterns[@]}"; do
    # shellcheck disable=SC2053 # It is a pattern.
    [[ $1 != $pattern ]] || return 0
  done
  return 1
}

# leg NAME SUITES [CLUSTER-OPTION...]
# These variables adjust it:
#   rig          cluster or guest
#   release      the Slurm to run, such as 24.11, if not just that of this system
#   threads      how many cases run at once
#   scale        what the workloads' sizes are divided by
#   denied       what slurmd must do without, among perf, pidfd and kcmp
#   masked       files of the memory cgroup to hide
#   undisturbed  yes: only the cases so marked, one at a time, as NAME-undisturbed; no: only the others
leg() {
  local name=$1 threads=${threads:-3} cases
  local settings=("TEST_SUITES=$2" "TEST_SCALE=${scale:-1}" "TEST_DENIED=${denied:-}${masked:+,cgroup}"
    "TEST_REPEATS=${TEST_REPEATS:-1}" "TEST_STRICT_LEG=${strict:+$1}" ${undisturbed:+"TEST_UNDISTURBED=$undisturbed"})
  [[ ${undisturbed:-} != yes ]] || name+=-undisturbed threads=1
  is_wanted "$name" || return 0
  # If the list cannot be had, the leg runs and fails with the cause.
  if cases=$(env "${settings[@]}" "$tests" --list "${test_arguments[@]}") && [[ -z $cases ]]; then return 0; fi
  start_leg "$name" run_suites "${@:3}"
}

# run_suites [CLUSTER-OPTION...]    The body of `leg`, whose variables it reads.
run_suites() {
  local options=("$@") before=() tree
  if [[ -n ${release:-} ]]; then
    tree=$(tree_of "$release") || return
    [[ -z $tree ]] || options+=(--tree "$tree")
  fi
  [[ -z ${denied:-} ]] || options+=(--slurmd-wrapper "workload deny $denied --")
  # shellcheck disable=SC2016 # The shell inside the cluster expands these.
  [[ -z ${masked:-} ]] || before=(sh -ec '
    sed -i "1i required $RIG_DIR/prefix/bin/mask-cgroup-files.so $0" "$RIG_DIR/plugstack.conf"; exec "$@"' "$masked")
  "tests/rig/${rig:-cluster}" "${contents[@]}" "${options[@]}" -- "${before[@]}" \
    env "${settings[@]}" "${tests##*/}" --color never --test-threads "$threads" "${test_arguments[@]}"
}

# command_leg NAME COMMAND...    A leg with no cases, which a filter therefore leaves out.
command_leg() {
  if is_wanted "$1" && ((${#test_arguments[@]} == 0)); then start_leg "$@"; fi
}

# start_leg NAME COMMAND...
# With `lanes` set, it returns as soon as the leg has started, and at most that many run at once.
start_leg() {
  if [[ -z ${lanes:-} ]]; then
    run_leg "$@"
    return
  fi
  while (($(jobs -pr | wc -l) >= lanes)); do sleep 0.5; done
  in_background run_leg "$@"
}

# run_leg NAME COMMAND...    With `strict` set, a leg that cannot run here fails.
run_leg() {
  local name=$1 started=$SECONDS status=0 verdict remark=''
  echo "== $name"
  echo "FAILED   $name did not end" >"$work/$name.result"
  "${@:2}" </dev/null 2>&1 | tee "$work/$name.log" || status=$?
  case $status in
    0) verdict=ok ;;
    "$cannot_start")
      verdict=skipped remark=$(tail -n 1 "$work/$name.log")
      [[ -z ${strict:-} ]] || verdict=FAILED remark="unexpectedly skipped: $remark"
      ;;
    *) verdict=FAILED ;;
  esac
  printf '%-8s %-26s %4d s%s\n' "$verdict" "$name" $((SECONDS - started)) "${remark:+  $remark}" >"$work/$name.result"
}

# The command's output comes in one piece when it ends. It gets a process group, for end_legs.
in_background() {
  set -m
  (output=$(lanes='' "$@" 2>&1) || true; [[ -z $output ]] || echo "$output") </dev/null &
  set +m
}

finish_legs() {
  local results result name failed=()
  wait
  results=("$work"/*.result)
  [[ -e ${results[0]} ]] || { echo "${0##*/}: no test matches" >&2; return 2; }
  echo "== legs, after $SECONDS s"
  cat "${results[@]}"
  for result in "${results[@]}"; do
    grep -q '^FAILED' "$result" || continue
    name=$(basename "$result" .result)
    failed+=("$name")
    repeat_failures "$name"
  done
  ((${#failed[@]} == 0)) || { echo "To run these again: LEGS='${failed[*]}' $0"; return 1; }
}

# Again and briefly, as the end of a long log is all that some readers get.
repeat_failures() {
  local log=$work/$1.log
  if grep -q '^---- ' "$log"; then
    awk -v leg="$1" '/^failures:/ { left = 0 }
      /^---- / { print leg ": " $2; left = 6; next }
      NF && left-- > 0 { print "    " substr($0, 1, 300) }' "$log"
  else
    echo "$1:"
    tail -n 6 "$log" | sed 's/^/    /'
  fi
}
