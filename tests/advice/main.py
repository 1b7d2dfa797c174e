"""usage: main.py REPEATS yes|no [PATTERN...]

Runs as root inside tests/rig/cluster, which scripts/bench-advice starts. The second argument says
whether to try the peer's rule.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch

import inputs
import jobs
import product
import table
from checks import failures_of
from shape import Shape
from shapes import SHAPES
from trial import Trial, try_shape


def say(text: str) -> None:
    print(f"bench-advice: {text}", file=sys.stderr, flush=True)


def evidence(trial: Trial) -> str:
    sections = {"script": trial.shape.script, "rewritten script": trial.rewritten}
    if trial.first:
        sections["first run"] = trial.first.output + product.account_of(trial.first)
    if trial.reruns and trial.reruns[0] is not trial.first:
        sections["rewritten run"] = trial.reruns[0].output + product.account_of(trial.reruns[0])
    return "".join(f"\n--- {trial.shape.name}: {title}\n{text.rstrip()}" for title, text in sections.items())


def judge(shape: Shape, repeats: int, with_peer: bool) -> tuple[Trial, list[str]]:
    trial = try_shape(shape, repeats, with_peer)
    failures = failures_of(trial)
    before, after = (" ".join(f"{job.seconds:.2f}" for job in runs) or "-" for runs in (trial.baselines, trial.reruns))
    verdict = f"FAILED {'; '.join(failures)}{evidence(trial)}" if failures else "pass"
    say(f"{shape.name} (seconds before: {before}; after: {after}): {verdict}")
    return trial, failures


def main() -> int:
    repeats, with_peer, patterns = int(sys.argv[1]), sys.argv[2] == "yes", sys.argv[3:] or ["*"]
    matches = {it: {shape.name for shape in SHAPES if fnmatch(shape.name, f"*{it}*")} for it in patterns}
    if unknown := [pattern for pattern, names in matches.items() if not names]:
        say(f"no shape matches '{unknown[0]}'; there are {', '.join(shape.name for shape in SHAPES)}")
        return 2
    shapes = [shape for shape in SHAPES if any(shape.name in names for names in matches.values())]
    inputs.install_programs()
    jobs.configure()
    with ThreadPoolExecutor() as background:
        long = [background.submit(judge, shape, repeats, with_peer) for shape in shapes if shape.is_long]
        results = [judge(shape, repeats, with_peer) for shape in shapes if not shape.is_long]
        results += [future.result() for future in long]
    print(table.markdown([table.row(*result) for result in results]))
    failed = [f"\n  {trial.shape.name}: {failure}" for trial, failures in results for failure in failures]
    say(f"{sum(not failures for _, failures in results)} of {len(results)} shapes passed{''.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
