import argparse
import sys
import time
from dataclasses import fields
from pathlib import Path

from benchmarks.real.autoscalers import AUTOPILOT_BROKER, AUTOSCALERS
from benchmarks.real.recording import Setup, read_records
from benchmarks.real.report import print_report
from benchmarks.real.results import load_results
from benchmarks.real.run import run_benchmark
from benchmarks.real.schedule import Durations, plan_trials
from benchmarks.real.workloads import WORKLOADS
from deploy.local.cache import CACHE_DIRECTORY
from deploy.local.distributions import FLINK_VERSION
from deploy.local.process import exit_cleanly
from schemas.units import format_duration

_DURATION_HELP = {
    "warmup": "from the submission of the jobs to the step",
    "measurement": "from the step to the end of the load",
    "trial_interval": "between the starts of consecutive trials; a longer one saves CPU",
    "aged_trial_interval": "the same under Apache's defaults",
    "apache_defaults_age": "age at the step of the jobs under Apache's defaults",
    "drain_timeout": "timeout for complete output",
    "batch_interval": "between the input batches of a partition; a longer one saves CPU",
}

parser = argparse.ArgumentParser(
    "python -m benchmarks.real",
    description="Takes about an hour with the defaults, and exits 1 if a goal is missed.",
)
parser.add_argument("--recorded", type=Path, metavar="DIR", help="only report on finished runs")
parser.add_argument("--output", type=Path, metavar="DIR", help="default: under .cache/bench")
parser.add_argument("--jobs", nargs="+", choices=WORKLOADS, default=WORKLOADS)
parser.add_argument(
    "--contenders",
    nargs="+",
    choices=AUTOSCALERS,
    default=[name for name in AUTOSCALERS if name != AUTOPILOT_BROKER.name],
    help=f"default: all but {AUTOPILOT_BROKER.name}, which then only monitors",
)
parser.add_argument("--runs", type=int, default=3, metavar="COUNT", help="default: 3")
parser.add_argument(
    "--apache-classpath",
    metavar="CLASSPATH",
    help="of Apache's standalone autoscaler; without it, our model of it runs",
)
for field in fields(Durations):
    parser.add_argument(
        f"--{field.name.replace('_', '-')}",
        type=float,
        default=field.default,
        metavar="SECONDS",
        help=f"{_DURATION_HELP[field.name]} (default: %(default)g)",
    )
arguments = parser.parse_args()

if not (root := arguments.recorded):
    seconds_by_name = {name: getattr(arguments, name) for name in _DURATION_HELP}
    if arguments.runs < 1 or min(arguments.measurement, arguments.batch_interval) <= 0:
        parser.error("--runs, --measurement and --batch-interval must be positive")
    if min(seconds_by_name.values()) < 0:
        parser.error("no duration may be negative")
    durations = Durations(**seconds_by_name)
    root = (
        arguments.output or CACHE_DIRECTORY / "bench" / time.strftime("%Y%m%d-%H%M%S")
    ).resolve()
    if root.exists():
        parser.error(f"{root} exists; pass a new directory to --output")
    setup = Setup(
        FLINK_VERSION,
        real_apache=bool(arguments.apache_classpath),
        workloads=[name for name in WORKLOADS if name in arguments.jobs],
        autoscalers=[name for name in AUTOSCALERS if name in arguments.contenders],
        run_count=arguments.runs,
    )
    total_seconds = max(trial.end for trial in plan_trials(0, setup.list_copies(root), durations))
    print(f"Recording {format_duration(total_seconds)} into {root}", file=sys.stderr)
    with exit_cleanly():
        run_benchmark(root, setup, durations, arguments.apache_classpath)
if not (read_records(root, Setup) and (results := load_results(root)).jobs):
    parser.error(f"{root} contains no finished run; pass the output directory of a run")
sys.exit(not print_report(results))
