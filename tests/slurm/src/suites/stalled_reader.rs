//! A step is killed while nobody reads srun's output. Ending its job then would have Slurm drain the
//! node, as slurmstepd cannot exit.

use anyhow::{Result, ensure};

use super::limits::holds_on;
use crate::case::Case;
use crate::job;
use crate::node::{self, Log};
use crate::process::{Process, quoted, stdout_of};
use crate::rig::{self, mem};
use crate::slurm::{self, NO_TASK_ROLE};

pub fn cases() -> Vec<Case> {
    let case = |(name, fd)| Case::new(name, move || the_job_is_left_for_srun_to_end(fd));
    let cases = [("stdout", 1), ("stderr", 2)].map(case);
    let needs = |it: Case| it.needs(rig::ENFORCEMENT).needs(NO_TASK_ROLE).alone();
    cases.map(needs).into()
}

fn the_job_is_left_for_srun_to_end(fd: u32) -> Result<()> {
    let note = rig::fresh_path("id");
    let script = format!(
        "echo $SLURM_JOB_ID >{note}
         yes >&{fd} &
         until [ \"$before\" = \"$(cat /proc/$!/io)\" ]; do before=$(cat /proc/$!/io); sleep 1; done
         exec {}",
        holds_on(400)
    );
    let srun = format!("srun {} sh -c {}", mem(200), quoted(&script));
    let pipeline = format!("{srun} 2>&1 </dev/null | {{ read go <&3; wc -c; }}");
    let log = Log::from_now();
    let reader = Process::start(&format!("sh -c {} 3<&0", quoted(&pipeline)))?;
    log.expect("left for srun to end")?;
    let id = rig::read(&note).trim().to_owned();
    let state = stdout_of(&format!("squeue -h -t all -j {id} -o %T"))?;
    ensure!(state == "RUNNING", "job {id} is {state}");
    reader.finish()?;
    job::wait_for_end(&id)?;
    job::final_report(&id)?.expect_outcome("over_limit")?;
    node::expect_no_step()?;
    slurm::expect_all_nodes_in_service()
}
