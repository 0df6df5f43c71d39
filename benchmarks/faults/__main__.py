import argparse
import sys
import time
from pathlib import Path

from pydantic import TypeAdapter

from benchmarks.faults.fault_types import FAULT_TYPES
from benchmarks.faults.recording import Recording
from benchmarks.faults.report import print_report
from benchmarks.faults.run import plan_rounds, run_rounds
from deploy.local.cache import CACHE_DIRECTORY
from deploy.local.process import exit_cleanly

parser = argparse.ArgumentParser(
    "python -m benchmarks.faults", description="Exits 1 if an invariant is violated."
)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--count", type=int, default=200, help="fault count; 200 take about 35 min")
parser.add_argument(
    "--only", nargs="+", metavar="WORD", help="only fault types whose name contains a WORD"
)
parser.add_argument("--recorded", type=Path, metavar="DIR", help="only report on an earlier run")
arguments = parser.parse_args()
fault_types = [
    fault for fault in FAULT_TYPES if any(word in fault.name for word in arguments.only or [""])
]
if not fault_types:
    parser.error(f"--only matches none of: {'; '.join(fault.name for fault in FAULT_TYPES)}")
if arguments.count < 1:
    parser.error(f"--count must be at least 1, got {arguments.count}")
directory = arguments.recorded or CACHE_DIRECTORY / "faults" / time.strftime("%Y%m%d-%H%M%S")
recording_path, adapter = directory / "recording.json", TypeAdapter(Recording)
if not arguments.recorded:
    directory.mkdir(parents=True)
    rounds = plan_rounds(fault_types, arguments.count, arguments.seed)
    recording = Recording(arguments.seed)
    print(f"Running {len(rounds)} rounds; output directory: {directory}", file=sys.stderr)
    try:
        with exit_cleanly():
            run_rounds(rounds, recording, directory)
    finally:
        recording_path.write_bytes(adapter.dump_json(recording))
elif not recording_path.exists():
    parser.error(f"{recording_path} does not exist; pass the output directory of a run")
sys.exit(not print_report(adapter.validate_json(recording_path.read_bytes())))
