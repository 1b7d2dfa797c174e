# Writes the cluster's configuration files. Sourced by inside.sh.
# shellcheck shell=bash disable=SC2154 # Lower-case variables come from the settings file.

# slurmd's compiled-in plugin folder, which a PluginDir line would otherwise replace.
stock_plugin_dir() {
  local found
  found=$(find "$tree"/usr/lib{,64} "$tree"/usr/local/lib{,64} -maxdepth 3 -name select_cons_tres.so \
    -printf '%h\n' -quit 2>/dev/null) || true
  echo "${found#"$tree"}"
}

slurm_conf() {
  local node task_plugins=()
  [[ $cgroups == none ]] || task_plugins+=(task/cgroup)
  [[ -z $task_plugin ]] || task_plugins+=("task/$task_plugin")
  cat <<END
ClusterName=rig
SlurmctldHost=node1(127.0.0.1)
SlurmctldPort=6817
SlurmUser=$slurm_user
PluginDir=$dir/prefix/lib/slurm:$(stock_plugin_dir)
PlugStackConfig=$dir/plugstack.conf
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool/%n
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/%n.log
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
MailProg=/bin/true
MpiDefault=none

SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=500
# Nodes are as large as the lines below say, whatever the machine is.
SlurmdParameters=config_overrides
# Start jobs at once, requeued ones nearly so, and end them promptly.
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
AuthInfo=cred_expire=10
KillWait=5

ProctrackType=proctrack/$proctrack
JobAcctGatherType=jobacct_gather/$gather
JobAcctGatherFrequency=task=$frequency
END
  ((${#task_plugins[@]} == 0)) || (IFS=,; echo "TaskPlugin=${task_plugins[*]}")
  [[ -z $gather_params ]] || echo "JobAcctGatherParams=$gather_params"
  [[ $slurmdbd == no ]] || printf '%s\n' AccountingStorageType=accounting_storage/slurmdbd AccountingStorageHost=localhost
  echo "$extra_conf"
  for node in $(seq "$nodes"); do
    echo "NodeName=node$node NodeAddr=127.0.0.1 Port=$((17000 + node)) CPUs=64 RealMemory=64000"
  done
  echo "PartitionName=main Nodes=ALL Default=YES"
}

cgroup_conf() {
  case $cgroups in
    v1)
      [[ $(in_tree slurmd -V) == *' 20.'* ]] || echo CgroupPlugin=cgroup/v1
      echo "ConstrainRAMSpace=$constrain"
      ;;
    v2) printf '%s\n' CgroupPlugin=cgroup/v2 IgnoreSystemd=yes "ConstrainRAMSpace=$constrain" \
      "ConstrainSwapSpace=$constrain" AllowedSwapSpace=100 ;;
    none)
      case $(in_tree slurmd -V) in
        # Slurm 20 has no such setting.
        *' 20.'*) ;;
        # Before 24.05 there is no "disabled", but the v1 plugin does nothing unless it is asked to.
        *' 2'[1-3].*) echo CgroupPlugin=cgroup/v1 ;;
        *) echo CgroupPlugin=disabled ;;
      esac
      ;;
  esac
}

slurmdbd_conf() {
  cat <<END
DbdHost=localhost
DbdPort=6819
SlurmUser=$slurm_user
LogFile=$dir/slurmdbd.log
PidFile=/run/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
END
}

plugstack_conf() {
  [[ $plugin == no ]] || echo "optional $dir/prefix/lib/slurm/steptally.so dir=$dir/records $plugin_options"
}

write_configuration() {
  slurm_conf >"$dir/slurm.conf"
  cgroup_conf >"$dir/cgroup.conf"
  plugstack_conf >"$dir/plugstack.conf"
  slurmdbd_conf | install -m 600 /dev/stdin "$dir/slurmdbd.conf"
  touch "$dir"/slurm{ctld,dbd}.log
  chown "$slurm_uid" "$dir"/{state,slurmdbd.conf,slurm{ctld,dbd}.log}
}
