# shellcheck shell=bash

# check CLAIM COMMAND...
check() {
  if "${@:2}"; then echo "ok       $1"; else echo "FAILED   $1"; exit 1; fi
}

# says PATTERN COMMAND...    Whatever its exit status.
says() {
  local output
  output=$("${@:2}" 2>&1) || true
  [[ $output =~ $1 ]] || { echo "$output" >&2; return 1; }
}

# is TEXT EXPECTED
is() { diff <(echo "$1") <(echo "$2") >&2; }
