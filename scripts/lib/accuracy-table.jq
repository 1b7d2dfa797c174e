# Turns the lines that measure-with printed into two Markdown tables. The arguments name the rows.
def tools:
  "steptally", "steptally, cgroup v1", "steptally run", "Slurm linux", "Slurm UsePss", "Slurm cgroup", "prmon", "GNU time";

def mib: . / 1048576 | round;
def tenths: . * 10 | round | "\(. / 10 | floor).\(. % 10)";
def line: "| " + (map(tostring) | join(" | ")) + " |";

def memory_is_right: .bytes != null and (.bytes - .true_bytes | fabs) <= .true_bytes * 0.03 + 8 * 1048576;
def cpu_is_right:
  .seconds != null and .true_seconds != null and .seconds >= .true_seconds - ([.true_seconds * 0.03, 0.02] | max)
  and .seconds <= .true_seconds_with_exits * 1.1 + 0.15;

def table(heading; truth; cell; is_right):
  . as $all
  | (["Workload", heading, tools] | line),
    (["---", "--:", (tools | "--:")] | line),
    ($ARGS.positional[] as $name
      | ($all | map(select(.workload == $name))) as $row
      | [$name, ($row[0] | truth),
         (tools as $tool | $row | map(select(.tool == $tool))[0]
           | if . == null then "skipped" elif is_right then cell else "**\(cell)**" end)]
      | line),
    (["Right", "", (tools as $tool | $all | map(select(.tool == $tool))
       | if length == 0 then "skipped" else "\(map(select(is_right)) | length) of \(length)" end)]
      | line);

"Peak memory in MiB. Bold is wrong by more than 3% + 8 MiB.\n",
table("Truth"; .true_bytes | mib; if .bytes then .bytes | mib else "none" end; memory_is_right),
"\nCPU seconds. Each run has its own truth, of which the first is shown. Bold is more than 3% under that run's, or 10% + 0.15 s over.\n",
table("Truth"; .true_seconds_with_exits | tenths; if .seconds then .seconds | tenths else "none" end; cpu_is_right)
