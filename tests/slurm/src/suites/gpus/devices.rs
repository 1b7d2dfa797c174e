//! Whose GPU it is, and whose memory on it.

use anyhow::{Context, Result, ensure};

use super::stand_in::*;
use crate::case::{Case, case};
use crate::job::{self, Attached, Batch};
use crate::process::Process;
use crate::report::Report;
use crate::rig;
use crate::slurm::as_admin_reading;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(two_jobs_each_see_only_their_own_gpu),
        case!(a_dead_process_leaves_its_memory_and_keeps_its_time),
        case!(steps_on_one_gpu_add_up_only_while_they_overlap),
        case!(each_node_has_its_own_gpus).needs(rig::TWO_NODES),
        case!(run_measures_its_jobs_gpu),
        case!(an_amd_card_is_read_from_sysfs).alone(),
        case!(on_a_shared_gpu_only_the_jobs_processes_count).alone(),
        case!(the_devices_figure_is_named_as_such).alone(),
        case!(the_figures_follow_a_job_to_another_gpu)
            .needs(UNCONFINED)
            .alone(),
        case!(mig_slices_are_told_apart).alone(),
        case!(mps_clients_have_their_memory_and_the_servers_work),
        case!(run_outside_slurm_lists_only_what_it_used).alone(),
    ];
    cases.map(|it| it.needs(GPUS)).into()
}

fn two_jobs_each_see_only_their_own_gpu() -> Result<()> {
    let first = start_load("-w node1 --gres=gpu:1", "0 1000:80")?;
    let second = start_load("-w node1 --gres=gpu:1", "0 3000:20")?;
    ensure!(first.1 != second.1, "both are on {}", first.1);
    await_level(&first.0.id, 1000, Some(80))?;
    await_level(&second.0.id, 3000, Some(20))?;
    for ((job, uuid), mib) in [(first, 1000), (second, 3000)] {
        let ended = job.finish()?.completed()?;
        let gpu = only_gpu(&ended.report)?;
        expect_device(gpu, &uuid, mib)?;
        ensure!(
            gpu.total_memory_bytes == Some(16384 * MIB) && !gpu.is_shared,
            "{gpu:?}"
        );
        ensure!(
            ended.output.stderr.contains("steptally: GPU use "),
            "{}",
            ended.output
        );
    }
    Ok(())
}

fn a_dead_process_leaves_its_memory_and_keeps_its_time() -> Result<()> {
    let script = "gpu-load 0 4000:50:1000 & read go; kill -KILL $!; wait; gpu-load 0 3000:0";
    let mut job = Attached::start("srun -N1 --gres=gpu:1", script)?;
    let uuid = job.process.expect("on ")?;
    let before = await_level(&job.id, 4000, Some(50))?;
    job.process.send_line("")?;
    await_level(&job.id, 3000, Some(0))?;
    let report = job.finish()?.report;
    expect_device(only_gpu(&report)?, &uuid, 4000)?;
    let [before, after] =
        [&before, &report].map(|it| it.gpus[0].commands.iter().find(|it| it.name == "gpu-load"));
    let (before, after) = before.zip(after).context("no such command")?;
    ensure!(before.busy_seconds > Some(0.0), "{before:?}");
    ensure!(
        after.count == 2 && after.busy_seconds >= before.busy_seconds,
        "{after:?}"
    );
    Ok(())
}

fn steps_on_one_gpu_add_up_only_while_they_overlap() -> Result<()> {
    let [first, second] = [0, 1].map(|_| rig::fresh_path("gate"));
    let step = |gate: &str, load: &str| {
        format!("(until [ -e {gate} ]; do sleep 0.1; done) | srun --overlap gpu-load 0 {load}")
    };
    let script = [
        step(&first, "1000:30") + " &",
        step(&first, "2000:40"),
        "wait".into(),
        step(&second, "2500:0"),
    ];
    let job = Batch::submit("-N1 --gres=gpu:1", &script.join("\n"))?;
    for (gate, mib, percent) in [(first, 3000, 70), (second, 2500, 0)] {
        await_level(&job.id, mib, Some(percent))?;
        std::fs::write(gate, "")?;
    }
    let ended = job.finish()?.completed()?;
    let gpu = only_gpu(&ended.report)?;
    ensure!(
        gpu.peak_memory_bytes == Some(3000 * MIB) && !gpu.is_shared,
        "{gpu:?}"
    );
    let last = job::report(&format!("{}.2", ended.id))?;
    ensure!(
        only_gpu(&last)?.peak_memory_bytes == Some(2500 * MIB),
        "{:?}",
        last.gpus
    );
    Ok(())
}

fn each_node_has_its_own_gpus() -> Result<()> {
    let mut job = Attached::start(
        "srun -N2 --gres=gpu:1",
        "exec gpu-load 0 $((SLURM_PROCID + 1))000:0",
    )?;
    let mut uuids = [job.process.expect("on ")?, job.process.expect("on ")?];
    uuids.sort();
    await_level(&job.id, 3000, None)?;
    let report = job.finish()?.completed()?.report;
    ensure!(report.gpus.len() == 2, "{:?}", report.gpus);
    expect_device(
        &report.gpus[0],
        report.gpus[0]
            .uuid
            .as_ref()
            .filter(|it| uuids.contains(it))
            .context("another GPU")?,
        1000,
    )?;
    expect_device(
        &report.gpus[1],
        report.gpus[1]
            .uuid
            .as_ref()
            .filter(|it| uuids.contains(it))
            .context("another GPU")?,
        2000,
    )
}

/// Under ConstrainDevices its helper is confined too, and the driver counts from 0.
fn run_measures_its_jobs_gpu() -> Result<()> {
    let neighbour = start_load("-w node1 --gres=gpu:1", "0 500:90")?;
    let (json, folder) = (rig::fresh_path("json"), rig::fresh_path("records"));
    let run = format!("steptally run --dir {folder} --json {json} -- gpu-load 0 700:10");
    let mut job = Attached::srun("-N1 -w node1 --gres=gpu:1", &run)?;
    let uuid = job.process.expect("on ")?;
    await_level(&format!("{} --dir {folder}", job.id), 700, Some(10))?;
    job.finish()?.completed()?;
    neighbour.0.finish()?;
    expect_device(only_gpu(&Report::parse(&rig::read(json))?)?, &uuid, 700)
}

/// The cluster has mounts of its own, so a folder can stand in for a part of sysfs.
fn an_amd_card_is_read_from_sysfs() -> Result<()> {
    as_admin_reading(
        "mount -t tmpfs -o mode=755 tmpfs /sys/class; cd /sys/class
         mkdir -p drm/renderD128/device kfd/kfd/topology/nodes/1 kfd/kfd/proc
         echo 'drm_render_minor 128' >kfd/kfd/topology/nodes/1/properties
         echo 4711 >kfd/kfd/topology/nodes/1/gpu_id
         cd drm/renderD128/device
         printf 'DRIVER=amdgpu\\nPCI_SLOT_NAME=0000:c1:00.0\\n' >uevent
         echo c0ffee >unique_id; echo 65 >gpu_busy_percent",
    )?;
    let result = with_file("lib/libnvidia-ml.so.1", None, || {
        let mut job = Attached::start("srun -N1 --gres=gpu:1", "echo pid $$; read go; exit 0")?;
        let folder = format!("/sys/class/kfd/kfd/proc/{}", job.process.expect("pid ")?);
        as_admin_reading(&format!(
            "mkdir {folder}; echo {} >{folder}/vram_4711",
            2000 * MIB
        ))?;
        await_level(&job.id, 2000, Some(65))?;
        expect_device(
            only_gpu(&job.finish()?.completed()?.report)?,
            "GPU-c0ffee",
            2000,
        )
    });
    as_admin_reading("umount --lazy /sys/class")?;
    result
}

/// Two jobs on shards of one GPU, with 1000 MiB and 30%, and 3000 MiB and 60%.
fn two_on_one_gpu() -> Result<([Attached; 2], String)> {
    let (first, uuid) = start_load("-w node1 --gres=shard:1", "0 1000:30")?;
    let (second, other) = start_load("-w node1 --gres=shard:1", "0 3000:60")?;
    ensure!(uuid == other, "Slurm has put them on {uuid} and {other}");
    Ok(([first, second], uuid))
}

fn await_sharing(id: &str) -> Result<()> {
    let is_shared = |it: &Report| only_gpu(it)?.is_shared.then_some(()).context("not shared");
    job::report_when(id, is_shared).map(drop)
}

fn on_a_shared_gpu_only_the_jobs_processes_count() -> Result<()> {
    let (jobs, uuid) = two_on_one_gpu()?;
    for (job, (mib, percent)) in jobs.iter().zip([(1000, 30), (3000, 60)]) {
        await_sharing(&job.id)?;
        await_level(&job.id, mib, Some(percent))?;
    }
    for (job, mib) in jobs.into_iter().zip([1000, 3000]) {
        let report = job.finish()?.report;
        let gpu = only_gpu(&report)?;
        expect_device(gpu, &uuid, mib)?;
        ensure!(
            gpu.part == "shard" && gpu.whole_device == ["energy"],
            "{gpu:?}"
        );
        report.expect_note("only its own processes count")?;
    }
    Ok(())
}

fn the_devices_figure_is_named_as_such() -> Result<()> {
    with_fault("no-samples", || {
        let ([first, second], _) = two_on_one_gpu()?;
        await_sharing(&first.id)?;
        await_level(&first.id, 1000, Some(90))?
            .expect_note("use and energy are the whole device's")?;
        second.finish().and(first.finish()).map(drop)
    })?;
    with_fault("host-pids", || {
        let (job, _) = start_load("--gres=gpu:1", "0 1000:30")?;
        let has_devices = |it: &Report| it.expect_note("use, memory and energy are the whole");
        job::report_when(&job.id, has_devices)?;
        let report = job.finish()?.report;
        ensure!(
            only_gpu(&report)?.peak_memory_bytes == Some(1000 * MIB),
            "{:?}",
            report.gpus
        );
        ensure!(
            report.findings.iter().all(|it| it.code != "gpu_unused"),
            "{:?}",
            report.findings
        );
        Ok(())
    })
}

fn the_figures_follow_a_job_to_another_gpu() -> Result<()> {
    let script = "CUDA_VISIBLE_DEVICES=2 gpu-load 0 800:40; gpu-load 0 900:70";
    let mut job = Attached::start("srun -N1 --gres=gpu:1", script)?;
    let other = job.process.expect("on ")?;
    let report = await_level(&job.id, 800, Some(40))?;
    expect_device(only_gpu(&report)?, &other, 800)?;
    report.expect_note("is not the one that Slurm numbers 0")?;
    job.process.send_line("")?;
    let given = job.process.expect("on ")?;
    await_level(&job.id, 900, Some(70))?;
    expect_device(only_gpu(&job.finish()?.report)?, &given, 900)
}

fn mig_slices_are_told_apart() -> Result<()> {
    for has_gpm in [false, true] {
        with_slices(has_gpm, || {
            let first = start_load("-w node1 --gres=gpu:1", "0 500:70")?;
            let second = start_load("-w node1 --gres=gpu:1", "0 900:20")?;
            for ((job, uuid), mib, percent) in [(first, 500, 70), (second, 900, 20)] {
                await_level(&job.id, mib, has_gpm.then_some(percent))?;
                let report = job.finish()?.report;
                let gpu = only_gpu(&report)?;
                expect_device(gpu, &uuid, mib)?;
                let is_slice = gpu.part == "slice" && gpu.total_memory_bytes == Some(2048 * MIB);
                ensure!(
                    is_slice && gpu.energy_joules.is_none() && !gpu.is_shared,
                    "{gpu:?}"
                );
                ensure!(gpu.mean_utilization.is_some() == has_gpm, "{gpu:?}");
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn mps_clients_have_their_memory_and_the_servers_work() -> Result<()> {
    let script = "gpu-load --mps 0 600:25:1000 & gpu-load --mps 0 400:35; kill $!";
    let job = Attached::start("srun -N1 --gres=gpu:1", script)?;
    await_level(&job.id, 1000, Some(60))?;
    let report = job.finish()?.report;
    let gpu = only_gpu(&report)?;
    ensure!(!gpu.is_shared && gpu.whole_device.is_empty(), "{gpu:?}");
    Ok(())
}

fn run_outside_slurm_lists_only_what_it_used() -> Result<()> {
    let (json, folder) = (rig::fresh_path("json"), rig::fresh_path("records"));
    let mut stranger = Process::start("gpu-load 2 5000:50")?;
    stranger.expect("on ")?;
    let mut run = Process::start(&format!(
        "steptally run --dir {folder} --json {json} -- gpu-load 2 700:10"
    ))?;
    let uuid = run.expect("on ")?;
    await_level(&format!("--dir {folder}"), 700, Some(10))?;
    run.finish()?.succeeded()?;
    stranger.finish()?;
    let report = Report::parse(&rig::read(json))?;
    expect_device(only_gpu(&report)?, &uuid, 700)?;
    ensure!(
        report
            .node()?
            .commands
            .iter()
            .all(|it| it.name != "steptally"),
        "the helper was counted"
    );

    let (output, report) = job::measure("", "true")?;
    ensure!(
        report.gpus.is_empty() && !output.stderr.contains("GPU"),
        "{output}"
    );
    expect_no_helper()
}
