# Turns the lines that measure-with and measure-spent printed into Markdown tables. The arguments name the rows.
def plugins: "steptally, Slurm's cgroup", "steptally, own cgroup", "steptally, no cgroup";
def tools: plugins, "steptally run", "Slurm linux", "Slurm UsePss", "Slurm cgroup", "prmon", "GNU time";

def mib: . / 1048576 | round;
def tenths: . * 10 | round | "\(. / 10 | floor).\(. % 10)";
def line: "| " + (map(tostring) | join(" | ")) + " |";

def memory_is_right: .bytes != null and (.bytes - .true_bytes | fabs) <= .true_bytes * 0.03 + 8 * 1048576;
# The bounds hold, give or take the counters' error and the processes' own stacks, and are said to be wide.
def is_uncertain:
  .is_called_wide == true and .min_bytes <= .true_bytes + .overhead_bytes + 2 * 1048576
  and (.max_bytes == null or .true_bytes <= .max_bytes + 2 * 1048576);
def cpu_is_right:
  .seconds != null and .true_seconds != null and .seconds >= .true_seconds - ([.true_seconds * 0.03, 0.02] | max)
  and .seconds <= .true_seconds_with_exits * 1.1 + 0.15;

def table(columns; names; heading; truth; cell; is_right):
  . as $all
  | (["Workload", heading, columns] | line),
    (["---", "--:", (columns | "--:")] | line),
    (names as $name
      | ($all | map(select(.workload == $name))) as $row
      | [$name, ($row[0] | truth),
         (columns as $tool | $row | map(select(.tool == $tool))[0]
           | if . == null then "skipped" elif is_right then cell
             elif is_uncertain then "*\(cell) (\(.min_bytes | mib) to \(.max_bytes | if . then mib else "any" end))*"
             else "**\(cell)**" end)]
      | line),
    (["Right", "", (columns as $tool | $all | map(select(.tool == $tool))
       | (map(select((is_right | not) and is_uncertain)) | length) as $uncertain
       | if length == 0 then "skipped"
         else "\(map(select(is_right)) | length) of \(length)" + if $uncertain > 0 then ", \($uncertain) uncertain" else "" end end)]
      | line);

def memory_table(columns):
  table(columns; $ARGS.positional[]; "Truth"; .true_bytes | mib; if .bytes then .bytes | mib else "none" end; memory_is_right);
def is_runaway: .workload | startswith("runaway");
def part(rows): map(select(rows)) | select(length > 0);

(part(.spent | not)
  | "Peak memory in MiB. Bold is wrong by more than 3% + 8 MiB.\n",
    memory_table(tools),
    "\nCPU seconds. Each run has its own truth, of which the first is shown. Bold is more than 3% under that run's, or 10% + 0.15 s over.\n",
    table(tools; $ARGS.positional[]; "Truth"; .true_seconds_with_exits | tenths; if .seconds then .seconds | tenths else "none" end; cpu_is_right)),
(part(.spent and (is_runaway | not))
  | "\nPeak memory in MiB, after the sampler's CPU budget is spent. Italics are wrong but called uncertain: the bounds hold, and the report says that they are wide. Bold is wrong.\n",
    memory_table(plugins)),
(part(.spent and is_runaway) | map(del(.is_called_wide))
  | "\nRunaways that would last 30 s, after the budget is spent, under enforce=kill.\n",
    table(plugins; map(.workload) | unique[]; "Limit"; 1000; if .outcome == "over_limit" then "caught" else "missed" end; .outcome == "over_limit"))
