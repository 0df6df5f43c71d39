import argparse
import os
import sys
import time
from pathlib import Path

from benchmarks.real.recording import read_records
from benchmarks.resources.recording import Setup
from benchmarks.resources.report import print_report
from benchmarks.resources.run import run_benchmark
from benchmarks.resources.workloads import WORKLOADS
from deploy.local.cache import CACHE_DIRECTORY
from deploy.local.distributions import FLINK_VERSION
from deploy.local.process import exit_cleanly
from schemas.units import MINUTE

parser = argparse.ArgumentParser(
    "python -m benchmarks.resources",
    description="Takes about 36 min with the defaults, and exits 1 if a goal is missed. "
    "Set OPERATOR_CLASSPATH to the Flink Kubernetes Operator's classpath, "
    "and OPERATOR_CRDS to its Helm chart's crds directory.",
)
parser.add_argument("--recorded", type=Path, metavar="DIR", help="only report on a recording")
parser.add_argument("--output", type=Path, metavar="DIR", help="default: under .cache/bench")
parser.add_argument("--jobs", nargs="+", choices=WORKLOADS, default=WORKLOADS)
parser.add_argument(
    "--cycle",
    type=float,
    default=16 * MINUTE,
    metavar="SECONDS",
    help="the duration of a compressed day (default: %(default)g)",
)
parser.add_argument("--cycles", type=int, default=2, metavar="COUNT", help="default: 2")
arguments = parser.parse_args()

if not (root := arguments.recorded):
    if arguments.cycles < 2 or not arguments.cycle >= MINUTE:
        parser.error("--cycles must be at least 2, and --cycle at least 60")
    classpath, crd_directory = os.environ.get("OPERATOR_CLASSPATH"), os.environ.get("OPERATOR_CRDS")
    if not (classpath and crd_directory):
        parser.error("set OPERATOR_CLASSPATH and OPERATOR_CRDS; see --help")
    default_root = CACHE_DIRECTORY / "bench" / time.strftime("resources-%Y%m%d-%H%M%S")
    if (root := (arguments.output or default_root).resolve()).exists():
        parser.error(f"{root} exists; pass a new directory to --output")
    workloads = [name for name in WORKLOADS if name in arguments.jobs]
    setup = Setup(FLINK_VERSION, workloads, arguments.cycle, arguments.cycles)
    print(f"Recording into {root}", file=sys.stderr)
    with exit_cleanly():
        run_benchmark(root, setup, classpath, Path(crd_directory))
if not (setups := read_records(root, Setup)):
    parser.error(f"{root} contains no recording; pass the output directory of a run")
sys.exit(not print_report(root, setups[0]))
