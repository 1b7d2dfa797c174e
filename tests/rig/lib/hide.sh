# Hides from the cluster every place where steptally would find the caller's records, so that a test
# neither reads nor prunes them. Sourced by inside.sh.
# shellcheck shell=bash disable=SC2154 # Lower-case variables come from the settings file.

# Gives this namespace its own FOLDER, which has all the real one's entries but steptally's. Covering
# those alone would need mount points in the real one, and would miss the ones that come later.
hide_ours_in() (
  local entry own=$dir/private$1
  # The working directory stays in the real folder.
  cd "$1" || exit
  mkdir -p "$own"
  chmod --reference=. "$own"
  mount --bind "$own" "$1"
  shopt -s dotglob nullglob
  for entry in *; do
    case $entry in
      steptally | steptally-[0-9]* | steptally-rig.* | steptally-guest.*) [[ $entry == "${dir##*/}" ]] || continue ;;
    esac
    # An entry can go while we work, and another user's FUSE mount is closed even to root.
    share_entry "./$entry" "$1/$entry" 2>/dev/null || true
  done
)

share_entry() {
  if [[ -L $1 ]]; then
    cp -P "$1" "$2"
  else
    if [[ -d $1 ]]; then mkdir "$2"; else : >"$2"; fi
    mount --no-canonicalize --rbind "$1" "$2"
  fi
}

hide_callers_records() {
  local path
  for path in /var/lib /var/cache /tmp /var/tmp; do hide_ours_in "$path"; done
  # A program that has lost $SLURM_CONF falls back on these, which lead to the site's dir=.
  for path in /etc/slurm /etc/slurm-llnl; do
    [[ ! -d $path ]] || mount -t tmpfs -o mode=755 tmpfs "$path"
  done
  for path in /usr/local/etc/slurm.conf /opt/slurm/etc/slurm.conf; do
    [[ ! -f $path ]] || mount --bind /dev/null "$path"
  done
  export HOME=$dir/root-home
  mkdir -m 700 "$HOME"
}
