"""`python -m deploy.local.demo` starts the servers and runs the demo scenario."""

import argparse
from contextlib import ExitStack

from deploy.local import DemoJob, Flink, Kafka, Redis
from deploy.local.autopilot import Autopilot
from deploy.local.demo.display import open_display
from deploy.local.demo.scenario import DemoScenario, ScalingError, build_job_options, build_settings
from deploy.local.process import exit_cleanly

JOB_NAME = "orders"


def run_demo(should_repeat: bool) -> None:
    with ExitStack() as exit_stack:
        print("Starting Kafka, Redis, Flink, Autopilot and the job...", flush=True)
        kafka, redis = exit_stack.enter_context(Kafka()), exit_stack.enter_context(Redis())
        flink = exit_stack.enter_context(Flink())
        autopilot = exit_stack.enter_context(
            Autopilot(flink, kafka, redis, build_settings(JOB_NAME))
        )
        job = exit_stack.enter_context(DemoJob(flink, kafka, build_job_options(JOB_NAME)))
        print(f"Autopilot's console: {autopilot.url}/")
        print(f"Flink's dashboard:   {flink.url}/")
        print(f"Command line:        .venv/bin/autopilot status --config {autopilot.config_path}")
        if should_repeat:
            print("The load rises and falls until Ctrl-C.")
        scenario = DemoScenario(job, autopilot, exit_stack.enter_context(open_display()))
        while should_repeat:
            try:
                run_cycle(scenario)
            except ScalingError as error:  # A console user may have paused the job.
                print(error, flush=True)
        summary = run_cycle(scenario)
        record_count = scenario.verify_counts()
    print(f"{summary} It counted each of {record_count:,} records exactly once.")


def run_cycle(scenario: DemoScenario) -> str:
    baseline_sample = scenario.start_load()
    peak_sample = scenario.increase_load(baseline_sample)
    final_sample = scenario.decrease_load(peak_sample)
    return (
        f"The job scaled up from {baseline_sample.slot_count} to {peak_sample.slot_count} subtasks "
        f"in one step, drained its backlog, and scaled down to {final_sample.slot_count}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m deploy.local.demo")
    parser.add_argument("--stay", action="store_true", help="cycle the load until Ctrl-C")
    with exit_cleanly():
        run_demo(parser.parse_args().stay)
