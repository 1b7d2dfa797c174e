//! `steptally metrics` on running jobs, and through real node_exporter and Prometheus.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::case::{Case, Need, case};
use crate::job::{self, Attached, Batch};
use crate::process::{self, Process, quoted, stdout_of};
use crate::rig::{self, EXTERN_STEP, PATIENCE, TWO_NODES, eventually, with_plugin_options};
use crate::share::{FUSE, Share};
use crate::slurm::{as_admin, as_admin_reading};

const MIB: f64 = 1_048_576.0;
const EXPORTER: &str = "127.0.0.1:9100";
const SERVER: &str = "127.0.0.1:9090";

const PROMETHEUS: Need = Need {
    what: "Prometheus and node_exporter",
    is_met: || {
        let programs = ["prometheus", "promtool", "prometheus-node-exporter"];
        programs.into_iter().all(rig::has_program)
    },
};
const GPUS: Need = Need {
    what: "--gpus",
    is_met: || std::env::var_os("RIG_GPUS").is_some(),
};

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_cpu_counter_keeps_steps_that_have_been_delivered),
        (case!(each_node_counts_its_part_between_steps_too).needs(TWO_NODES)).needs(EXTERN_STEP),
        (case!(prometheus_answers_the_dashboard_until_the_job_ends).alone())
            .needs(PROMETHEUS)
            .needs(GPUS)
            .needs(rig::NO_KERNEL_LIMIT),
        case!(a_hung_dir_holds_nothing_up).needs(FUSE).alone(),
        (case!(a_killed_slurmstepds_step_holds_no_memory).alone()).needs(EXTERN_STEP),
    ]
}

/// The sum of the series of this name that have all these labels. `None` if there is none.
fn total(name: &str, labels: &[(&str, &str)]) -> Result<Option<f64>> {
    let text = as_admin_reading("timeout 100 steptally metrics")?;
    let value = |line: &str| {
        let (series, value) = line.strip_prefix("steptally_")?.rsplit_once(' ')?;
        let has = |(key, value): &(&str, &str)| series.contains(&format!("{key}=\"{value}\""));
        let is_wanted = series.split('{').next() == Some(name) && labels.iter().all(has);
        value.parse::<f64>().ok().filter(|_| is_wanted)
    };
    Ok(text.lines().filter_map(value).reduce(|a, b| a + b))
}

fn await_total(name: &str, labels: &[(&str, &str)], is_right: impl Fn(f64) -> bool) -> Result<()> {
    eventually(PATIENCE, || {
        let found = total(name, labels)?;
        ensure!(
            found.is_some_and(&is_right),
            "{name}{labels:?} is {found:?}"
        );
        Ok(())
    })
}

/// Whether `bytes` is `mib` and what the processes need themselves.
fn is_about(mib: f64, bytes: f64) -> bool {
    (mib - 2.0..mib * 1.03 + 24.0).contains(&(bytes / MIB))
}

/// The records of a job's numbered steps that are still on a node.
fn spooled_steps(node: &str, id: &str) -> Result<String> {
    as_admin_reading(&format!(
        "ls /run/steptally/rig/{node}/{id} | grep '^[0-9].*jsonl$' || true"
    ))
}

/// A FIFO that a job reads, so that it waits without using CPU time.
fn gate() -> Result<(String, fs::File)> {
    let path = rig::fresh_path("gate");
    stdout_of(&format!("mkfifo {path}"))?;
    let held_open = fs::File::options().read(true).write(true).open(&path)?;
    Ok((path, held_open))
}

fn the_cpu_counter_keeps_steps_that_have_been_delivered() -> Result<()> {
    let (gate, held_open) = gate()?;
    let script = format!(
        "for it in 1 2 3 4; do srun workload burn 0.5; done; srun workload hold 200
         exec <{gate}; echo waiting; cat"
    );
    let job = Batch::submit("-w node1 -c 3 --mem=1G", &script)?;
    let labels = [("job_id", job.id.as_str())];
    let mut counts = Vec::new();
    // The script delivers its steps' records when it is 15 s old, and at doubling gaps.
    eventually(PATIENCE, || {
        let is_delivered =
            job.stdout().contains("waiting") && spooled_steps("node1", &job.id)?.is_empty();
        counts.push(total("job_cpu_seconds_total", &labels)?);
        is_delivered.then_some(()).context("steps are on the node")
    })?;
    ensure!(counts.is_sorted(), "the counter fell: {counts:?}");
    await_total("job_memory_peak_bytes", &labels, |it| is_about(200.0, it))?;
    await_total("job_memory_bytes", &labels, |it| is_about(0.0, it))?;
    await_total("job_cpus", &labels, |it| it == 3.0)?;
    let counted = total("job_cpu_seconds_total", &labels)?.context("no counter")?;
    drop(held_open);
    let cpu = job.finish()?.completed()?.report.cpu;
    let reported = cpu.user_seconds + cpu.system_seconds;
    ensure!(
        counted >= 2.0 && (reported - 0.5..reported + 0.001).contains(&counted),
        "the counter has {counted} s, and the report {reported} s"
    );
    Ok(())
}

fn each_node_counts_its_part_between_steps_too() -> Result<()> {
    let script = "srun -n2 workload burn 1; echo between; read it
        srun -n2 -c2 sh -c 'exec workload pause $((100 + 100 * SLURM_NODEID))'";
    let mut job = Attached::start("salloc -N2 -c2 --mem=1G", script)?;
    let id = job.id.clone();
    let on = |node| [("job_id", id.as_str()), ("node", node)];
    job.process.expect("between")?;
    for node in ["node1", "node2"] {
        await_total("job_cpu_seconds_total", &on(node), |it| {
            (0.97..1.9).contains(&it)
        })?;
        await_total("job_memory_limit_bytes", &on(node), |it| it == 1024.0 * MIB)?;
    }
    job.process.send_line("")?;
    for (node, mib) in [("node1", 100.0), ("node2", 200.0)] {
        await_total("job_memory_bytes", &on(node), |it| is_about(mib, it))?;
        await_total("job_cpus", &on(node), |it| it == 2.0)?;
    }
    job.finish()?.completed().map(drop)
}

fn a_hung_dir_holds_nothing_up() -> Result<()> {
    let share = Share::mount()?;
    let waiting = [("job_state", "ended")];
    with_plugin_options(&format!("dir={}", share.path), || {
        share.freeze()?;
        let mut job = Attached::srun("-w node1 --mem=1G", "workload pause 100")?;
        await_total("job_memory_bytes", &[("job_id", &job.id)], |it| {
            is_about(100.0, it)
        })?;
        job.process.send_line("")?;
        await_total("undelivered_records", &[], |it| it > 0.0)?;
        share.thaw()?;
        job.process.finish().map(drop)
    })?;
    drain()?;
    await_total("undelivered_records", &waiting, |it| it == 0.0)
}

fn a_killed_slurmstepds_step_holds_no_memory() -> Result<()> {
    let script = "srun --input=none sh -c 'echo pids $PPID $$; exec workload hold 300 sleep 1000' &
        read it; kill -KILL $! || true";
    let mut job = Attached::start("salloc -w node1 --mem=1G", script)?;
    let pids = job.process.expect("pids ")?;
    let (stepd, task) = pids.split_once(' ').context("not two pids")?;
    let labels = [("job_id", job.id.as_str())];
    await_total("job_memory_bytes", &labels, |it| is_about(300.0, it))?;
    as_admin(&format!("kill -KILL {stepd} -{task}"))?;
    await_total("interrupted_steps", &[], |it| it == 1.0)?;
    await_total("job_memory_bytes", &labels, |it| is_about(0.0, it))?;
    job.finish().map(drop)
}

/// A job delivers what earlier ones have left on its node.
fn drain() -> Result<()> {
    job::sbatch("-w node1", "true").map(drop)
}

/// node_exporter and Prometheus, as the ordinary user, in the cluster's own network namespace.
struct Monitoring {
    folder: String,
    _daemons: [Process; 2],
}

impl Monitoring {
    fn start() -> Result<Self> {
        let folder = rig::fresh_path("monitoring");
        stdout_of(&format!("mkdir {folder}"))?;
        let configuration = format!(
            "{{global: {{scrape_interval: 1s}}, \
             scrape_configs: [{{job_name: node, static_configs: [{{targets: ['{EXPORTER}']}}]}}]}}"
        );
        fs::write(format!("{folder}/prometheus.yml"), configuration)?;
        let exporter = Process::start(&format!(
            "prometheus-node-exporter --web.listen-address={EXPORTER} --collector.disable-defaults \
             --collector.textfile --collector.textfile.directory={folder}"
        ))?;
        let server = Process::start(&format!(
            "prometheus --web.listen-address={SERVER} --config.file={folder}/prometheus.yml \
             --storage.tsdb.path={folder}/data"
        ))?;
        Ok(Self {
            folder,
            _daemons: [exporter, server],
        })
    }

    /// Does what the timer would: runs the installed service's command, with its capabilities.
    fn write_textfile(&self) -> Result<()> {
        let unit = rig::read(rig::path(
            "prefix/lib/systemd/system/steptally-metrics.service",
        ));
        let setting = |key| (unit.lines().find_map(|it| it.strip_prefix(key))).context(key);
        let (_, command) = (setting("ExecStart=")?.split_once("/bin/")).context("no program")?;
        let capability = setting("CapabilityBoundingSet=CAP_")?.to_lowercase();
        as_admin(&format!(
            "umask 077; TEXTFILE_DIR={} OPTIONS='--labels user,account,name,comment,command'
             setpriv --no-new-privs --inh-caps=-all --bounding-set=-all,+{capability} {command}",
            self.folder
        ))
    }

    /// Waits until the series that a query returns are right.
    fn await_query(&self, query: &str, is_right: impl Fn(&[Value]) -> bool) -> Result<()> {
        eventually(PATIENCE, || {
            self.write_textfile()?;
            let ask = format!(
                "promtool query instant -o json http://{SERVER} {}",
                quoted(query)
            );
            let series: Vec<Value> = serde_json::from_str(&stdout_of(&ask)?)?;
            ensure!(is_right(&series), "{query} gives {series:?}");
            Ok(())
        })
    }

    fn await_value(&self, query: &str, is_right: impl Fn(f64) -> bool) -> Result<()> {
        let value = |series: &Value| series["value"][1].as_str()?.parse().ok();
        self.await_query(
            query,
            |series| matches!(series, [only] if value(only).is_some_and(&is_right)),
        )
    }
}

/// The queries of the installed dashboard's panels and variables, as Grafana would send them.
fn dashboard_queries(job_id: &str) -> Result<Vec<String>> {
    let path = rig::path("prefix/share/steptally/grafana-dashboard.json");
    let dashboard: Value = serde_json::from_str(&rig::read(path))?;
    let list = |value: &Value| value.as_array().cloned().context("a list is missing");
    let mut queries = Vec::new();
    for panel in list(&dashboard["panels"])? {
        ensure!(panel["datasource"]["uid"] == "${datasource}", "{panel}");
        for target in list(&panel["targets"])? {
            queries.push(target["expr"].as_str().context("no query")?.to_owned());
        }
    }
    ensure!(!queries.is_empty(), "the dashboard has no query");
    let variables = list(&dashboard["templating"]["list"])?;
    for variable in variables.iter().filter(|it| it["type"] == "query") {
        let query = variable["query"].as_str().context("no query")?;
        let arguments = query.strip_prefix("label_values(");
        let arguments = arguments.and_then(|it| it.strip_suffix(')')?.rsplit_once(", "));
        let (series, label) = arguments.with_context(|| format!("cannot translate {query}"))?;
        queries.push(format!("{series} and {{{label}!=''}}"));
    }
    for variable in &variables {
        let text = |key: &str| variable[key].as_str().unwrap_or_default();
        let value = match text("name") {
            "job_id" => job_id,
            _ => text("allValue"),
        };
        let name = format!("${}", text("name"));
        (queries.iter_mut()).for_each(|it| *it = it.replace(&name, value));
    }
    Ok(queries)
}

fn prometheus_answers_the_dashboard_until_the_job_ends() -> Result<()> {
    const NAME: &str = "a\"} 1 {größe='x',";
    let monitoring = Monitoring::start()?;
    let (gate, held_open) = gate()?;
    // Under enforce=warn, one step is over its own limit and runs on.
    let script = format!(
        "srun --overlap --mem=100M workload pause 300 <{gate} &
         srun --overlap gpu-load 0 1000:80 <{gate} &
         workload pause 200 <{gate}; wait"
    );
    let (name, comment) = (quoted(NAME), quoted("line\nbreak\\"));
    let options = format!("-w node1 -c2 --mem=1G --gres=gpu:1 -J {name} --comment={comment}");
    let job = Batch::submit(&options, &script)?;
    let of_job = |name: &str| format!("steptally_job_{name}{{job_id=\"{}\"}}", job.id);

    monitoring.await_value(&of_job("memory_bytes"), |it| is_about(500.0, it))?;
    monitoring.await_value(&of_job("memory_peak_bytes"), |it| is_about(500.0, it))?;
    monitoring.await_value(&of_job("memory_limit_bytes"), |it| it == 1024.0 * MIB)?;
    monitoring.await_value(&of_job("gpu_memory_bytes"), |it| it == 1000.0 * MIB)?;
    monitoring.await_value(&of_job("gpu_utilization_ratio"), |it| it == 0.8)?;
    monitoring.await_query(&of_job("info"), |series| {
        let labels = series.first().map_or(&Value::Null, |it| &it["metric"]);
        labels["name"] == NAME
            && labels["comment"] == r"line\x0abreak\\"
            && labels["user"] == "tester"
    })?;
    // Past its first delivery, and with checkpoints that have grown rare.
    let scrapes = format!("count_over_time({}[5m])", of_job("memory_bytes"));
    monitoring.await_value(&scrapes, |it| it >= 20.0)?;
    monitoring.await_value(&of_job("memory_bytes"), |it| is_about(500.0, it))?;

    with_plugin_options("dir=/proc/no-such", || process::run("srun -w node1 true"))?;
    let queries = dashboard_queries(&job.id)?;
    for query in &queries {
        monitoring.await_query(query, |series| !series.is_empty())?;
    }
    monitoring.await_value("max_over_time(node_textfile_scrape_error[1h])", |it| {
        it == 0.0
    })?;
    as_admin(&format!(
        "promtool check metrics <{}/steptally.prom",
        monitoring.folder
    ))?;

    drop(held_open);
    job.finish()?.completed()?;
    monitoring.await_query("{__name__=~'steptally_job_.*'}", <[_]>::is_empty)?;
    for query in queries.iter().filter(|it| it.contains("steptally_job_")) {
        monitoring.await_query(query, <[_]>::is_empty)?;
    }
    drain()?;
    monitoring.await_value("sum(steptally_undelivered_records)", |it| it == 0.0)
}
