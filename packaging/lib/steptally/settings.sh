# The settings and the log that the scripts beside this one share. See docs/jobstats.md.
# shellcheck shell=sh disable=SC2034 # Those scripts use the variables.

settings=${STEPTALLY_SETTINGS:-/etc/slurm/steptally.env} log='' ignored=''

# Prints each setting as KEY=value, without a BOM, carriage returns, `export`, spaces, quotes or a comment.
plain_settings() {
  [ ! -r "$settings" ] || LC_ALL=C sed -E "s/^\\xef\\xbb\\xbf//; s/(^|[[:space:]])#.*//; s/[[:space:]]+\$//
    s/^[[:space:]]*(export[[:space:]]+)?//; s/[[:space:]]*=[[:space:]]*/=/; s/=([\"'])(.*)\\1\$/=\\2/" "$settings"
}

# The file is read and not run, so that a slip in it cannot end a script.
set -f
IFS='
'
for line in $(plain_settings); do
  key=${line%%=*}
  value=${line#"$key"}
  value=${value#=}
  case $key=$value in
    MAILER= | SLURM_BIN= | SLURM_CONF=) ;;
    SLURM_BIN=*) PATH=$value:$PATH ;;
    SLURM_CONF=*) export SLURM_CONF="$value" ;;
    DIR=*) dir=$value ;;
    LOG=*) log=$value ;;
    MAILER=*) if command -v "$value" >/dev/null; then mailer=$value; else ignored="$ignored $key"; fi ;;
    # Slurm kills a MailProg after 120 s, and the mailer needs some of those.
    MAIL_WAIT=[0-9] | MAIL_WAIT=[1-7][0-9] | MAIL_WAIT=80) mail_wait=$value ;;
    JOBSTATS_WAIT=[0-9] | JOBSTATS_WAIT=[1-9][0-9] | JOBSTATS_WAIT=[1-9][0-9][0-9]) jobstats_wait=$value ;;
    *) ignored="$ignored $key" ;;
  esac
done
unset IFS
set +f

# Logs its input, after the settings that were of no use.
record() {
  { [ -z "$ignored" ] || echo "steptally: ignoring these in $settings, for an unknown key or a bad value:$ignored"; cat; } |
    while IFS= read -r line; do
      { [ -n "$log" ] && printf '%s %s\n' "$(date +%FT%T)" "$line" >>"$log"; } ||
        logger -t steptally -- "${line#steptally: }"
    done
}
