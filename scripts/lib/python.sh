# Programs from PyPI, at the versions in scripts/requirements.
# shellcheck shell=bash

# python_environment NAME
# Prints the virtual environment that has the packages in NAME.txt, and makes it if need be.
python_environment() (
  local pins=${BASH_SOURCE[0]%/*}/../requirements/$1.txt cache=${STEPTALLY_CACHE:-$HOME/.cache/steptally} folder
  # Named after the pins, so that a changed pin makes a new one.
  folder=$cache/$1-$(cksum <"$pins" | cut -d' ' -f1)
  mkdir -p "$cache"
  exec {lock}>"$folder.lock"
  flock "$lock"
  if [[ ! -e $folder/complete ]]; then
    echo "${0##*/}: installing $1 in $folder" >&2
    export PIP_DISABLE_PIP_VERSION_CHECK=1
    { python3 -m venv --clear "$folder" && "$folder/bin/pip" install --quiet --no-deps --requirement "$pins" &&
      "$folder/bin/pip" check && touch "$folder/complete"; } >&2 || exit
  fi
  echo "$folder"
)
