# The first process in the cluster's namespaces: furnishes them, starts the daemons and runs the
# command. Its arguments are the settings file that tests/rig/cluster wrote, and the command.
# shellcheck shell=bash disable=SC2154 # Lower-case variables come from the settings file.
set -euo pipefail
umask 022

# shellcheck source=/dev/null
source "$1"
shift
# shellcheck source=tests/rig/lib/configure.sh
source "${BASH_SOURCE[0]%/*}/configure.sh"
# shellcheck source=tests/rig/lib/gpus.sh
source "${BASH_SOURCE[0]%/*}/gpus.sh"
# shellcheck source=tests/rig/lib/hide.sh
source "${BASH_SOURCE[0]%/*}/hide.sh"

export RIG_DIR=$dir RIG_USER=tester RIG_UID=61234 RIG_CGROUPS=$cgroups RIG_CONSTRAIN=$constrain
export RIG_PROCTRACK=$proctrack RIG_NODES=$nodes RIG_PID_MAX=$pid_max RIG_MEMORY_CGROUP=$memory_cgroup
# Not the caller's PATH, which may have folders that the ordinary user cannot search.
slurm_programs=$(dirname "$(command -v srun || echo /usr/bin/srun)")
export SLURM_CONF=$dir/slurm.conf
export PATH=$dir/prefix/bin:$slurm_programs:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

# The tree is mounted over this namespace's root, where job_container/tmpfs expects to find it
# again. This shell keeps the root beneath, and `/..` leads from there to the tree.
mount_tree() { [[ -z $tree ]] || mount --no-canonicalize --rbind "$tree" /; }
in_tree() { if [[ -n $tree ]]; then nsenter --root=/.. --wd=/.. "$@"; else "$@"; fi; }

# Shows this namespace a file of /etc with some lines put first.
overlay_etc() {
  { echo "$2"; cat "$tree/etc/$1"; } >"$dir/$1"
  mount --bind "$dir/$1" "$tree/etc/$1"
}

mount_file_systems() {
  local path hierarchy controller
  if [[ -n $tree ]]; then
    for path in /proc /sys /dev /tmp /var/tmp; do mount --rbind "$path" "$tree$path"; done
  fi
  # A private /run hides the machine's own munge socket and any cached Slurm configuration.
  mount -t tmpfs -o mode=755 tmpfs "$tree/run"
  mkdir "$tree/run/munge"
  mount -t tmpfs -o size=90% tmpfs "$tree/dev/shm"
  if [[ -d /sys/fs/cgroup && (-n $hierarchies || $hide_cgroups == yes) ]]; then
    # Mounted afresh, a hierarchy shows only the part below this cgroup namespace's root.
    mount -t tmpfs -o mode=755 tmpfs "$tree/sys/fs/cgroup"
    for hierarchy in $hierarchies; do
      mount --mkdir -t cgroup -o "$hierarchy" cgroup "$tree/sys/fs/cgroup/$hierarchy"
      for controller in ${hierarchy//,/ }; do
        [[ $controller == "$hierarchy" ]] || ln -s "$hierarchy" "$tree/sys/fs/cgroup/$controller"
      done
    done
  fi
}

set_up_network() {
  ip link set lo up
  # getaddrinfo(AI_ADDRCONFIG) finds nothing while 127.0.0.1 is the only address.
  ip address add 127.0.0.2/8 dev lo
  echo node1 >/proc/sys/kernel/hostname
  overlay_etc hosts "127.0.0.1 localhost $(seq -s ' ' -f 'node%g' "$nodes")"
}

add_user() {
  local users=("root:x:0:0::$HOME:/bin/bash" "$RIG_USER:x:$RIG_UID:$RIG_UID::$dir/home:/bin/bash")
  local groups=("$RIG_USER:x:$RIG_UID:")
  slurm_uid=0
  if [[ $slurm_user != root ]]; then
    slurm_uid=61200
    users+=("$slurm_user:x:$slurm_uid:$slurm_uid::/:/bin/false") groups+=("$slurm_user:x:$slurm_uid:")
  fi
  overlay_etc passwd "$(printf '%s\n' "${users[@]}")"
  overlay_etc group "$(printf '%s\n' "${groups[@]}")"
  install -d -o "$RIG_UID" -g "$RIG_UID" "$dir/home"
  install -m 755 /dev/stdin "$dir/prefix/bin/as-user" <<END
#!/bin/sh
export HOME=$dir/home USER=$RIG_USER LOGNAME=$RIG_USER
exec setpriv --reuid=$RIG_UID --regid=$RIG_UID --clear-groups "\$@"
END
}

daemon() { "$@" </dev/null >>"$dir/daemons.log" 2>&1 & }

await() {
  local what=$1 deadline=$((SECONDS + 60))
  shift
  until "$@" >/dev/null 2>&1; do
    if ((SECONDS > deadline)); then
      echo "cluster: $what did not come up" >&2
      tail -n 8 "$dir"/*.log >&2
      exit 78
    fi
    sleep 0.05
  done
}

listening() { [[ -n $(ss -Hltn "sport = $1") ]]; }
all_nodes_idle() { [[ $(in_tree sinfo --noheader --format=%t) == idle ]]; }

start_database() {
  local options=(--no-defaults --user=root --datadir="$dir/database" --innodb-log-file-size=8M
    --innodb-flush-log-at-trx-commit=0 --innodb-flush-method=nosync)
  mariadb-install-db "${options[@]}" --skip-test-db >>"$dir/daemons.log" 2>&1
  daemon mariadbd "${options[@]}" --socket="$dir/database.socket" --bind-address=127.0.0.1 --skip-grant-tables
  await MariaDB mariadb --no-defaults --socket="$dir/database.socket" --execute='select 1'
  # A newer client library first insists on TLS, which costs slurmdbd a retry after 5 s.
  daemon in_tree env MARIADB_TLS_DISABLE_PEER_VERIFICATION=1 slurmdbd -D
  await slurmdbd listening 6819
}

start_daemons() {
  local node wrapper
  read -ra wrapper <<<"$slurmd_wrapper"
  head -c 256 /dev/urandom | install -m 600 /dev/stdin "$dir/munge.key"
  daemon in_tree munged --foreground --force --key-file="$dir/munge.key" --seed-file="$dir/munge.seed"
  await munged test -S "$tree/run/munge/munge.socket.2"
  [[ $slurmdbd == no ]] || start_database
  daemon in_tree slurmctld -D -i
  await slurmctld listening 6817
  for node in $(seq -f 'node%g' "$nodes"); do
    mkdir -p "$dir/spool/$node"
    daemon in_tree "${wrapper[@]}" slurmd -D -N "$node"
  done
  await slurmd all_nodes_idle
}

[[ -z $pid_max ]] || echo "$pid_max" >/proc/sys/kernel/pid_max
hide_callers_records
mount_file_systems
set_up_network
add_user
mount_tree
mkdir "$dir/state" "$dir/records"
install -m 755 "${BASH_SOURCE[0]%/*}/restart-slurm" "$dir/prefix/bin"
write_configuration
((gpus == 0)) || add_gpus
start_daemons

# This shell stays, to reap orphans as init does on a real node.
in_tree env --chdir="$dir/home" timeout --foreground --kill-after=5 "$time_limit" "$@"
