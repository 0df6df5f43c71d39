"""The finding that recommends another TaskManager shape, with its options and its saving."""

from collections.abc import Iterator
from string.templatelib import Template

from controller.policy.context import DecisionContext
from controller.policy.diagnosis.findings import build_finding, format_options
from controller.policy.model.graph import ParallelismByVertex
from controller.policy.model.messages import render_message
from controller.policy.parameters.resources import MIN_SHAPE_SAVING_RATIO
from controller.policy.rules.shape.search import is_shape_optimized, recommend_shape
from controller.policy.sizing.resource_changes import get_flink_options
from schemas.api.diagnosis import Finding, ShapeAdvice
from schemas.reason_codes import ReasonCode
from schemas.units import DAY


def diagnose_shape(context: DecisionContext) -> Iterator[Finding]:
    state, recommendation = context.state, recommend_shape(context)
    if not recommendation or not (
        recommendation.requirement or recommendation.saving_ratio >= MIN_SHAPE_SAVING_RATIO
    ):
        return
    spec = recommendation.resource_spec
    advice = ShapeAdvice(
        resources=spec.to_resources(),
        parallelism=recommendation.parallelism,
        options=get_flink_options(state.topology.resource_spec, spec) | recommendation.options,
        current_cu=round(recommendation.current_cu, 2),
        cu=round(recommendation.cu, 2),
        saving_ratio=round(recommendation.saving_ratio, 3),
        observed_seconds=round(state.time - (state.estimates.resources.since or state.time)),
    )
    summary = f"Another TaskManager shape would cost {advice.saving_ratio:.0%} less"
    if recommendation.requirement:
        summary = (
            f"The job needs another TaskManager shape: {render_message(recommendation.requirement)}"
        )
    record_ms = recommendation.cpu_fit.seconds_per_record * 1000
    evidence = (
        t"A record takes {record_ms:.3g} ms of CPU. Rescaled with its load, the job would average "
        t"{advice.cu:g} CU on TaskManagers with CPU {spec.task_manager_cpu:g}, memory "
        t"{spec.task_manager_memory:bytes} and slots {spec.slots}, against {advice.current_cu:g} "
        t"CU on the current ones. {_describe_assumptions(context, advice.observed_seconds)}"
    )
    fix = _get_fix(context, advice)
    yield build_finding(
        "info", ReasonCode.SHAPE, summary=summary, evidence=evidence, fix=fix, shape=advice
    )


def _describe_assumptions(context: DecisionContext, observed_seconds: float) -> Template:
    topology = context.state.topology
    assumptions = t"CPU and memory have been observed for {observed_seconds:duration}"
    if observed_seconds < DAY:
        assumptions += t", which does not show the load and the state at other times of day"
    if topology.is_shared_cluster:
        assumptions += t". Both costs are those of a cluster that runs only this job"
    cores = topology.resource_spec.task_manager_cpu
    if (limit_cores := context.state.estimates.resources.cpu.limit_cores or cores) < cores:
        assumptions += (
            t". The current cost counts {cores:g} cores per TaskManager, by its configuration or "
            t"its slots, although its JVM has {limit_cores:g}"
        )
    return assumptions


def _get_fix(context: DecisionContext, advice: ShapeAdvice) -> str:
    policy, is_resizable = context.policy, context.state.topology.is_resizable
    fix = (
        f"Set {format_options(advice.options)}, and restart the job from a savepoint with "
        f"{_describe_parallelism(context, advice.parallelism)}."
    )
    if is_resizable and policy.mode == "autopilot" and is_shape_optimized(context):
        return (
            "Autopilot changes the shape after `shape.interval`, if the saving repays the restart. "
            f"To do so now: {fix[0].lower()}{fix[1:]}"
        )
    if not is_resizable and any(key.startswith("kubernetes.") for key in advice.options):
        return f"{fix} Outside Kubernetes, apply each CPU amount to the container or the machine."
    return fix


def _describe_parallelism(context: DecisionContext, parallelism: ParallelismByVertex) -> str:
    """Name only the vertices that are below the highest parallelism."""
    max_parallelism = max(parallelism.values())
    exceptions = ", ".join(
        render_message(t"{context.graph[id].name:vertex} {subtask_count}")
        for id, subtask_count in parallelism.items()
        if subtask_count < max_parallelism
    )
    return f"parallelism {max_parallelism}" + (f" ({exceptions})" if exceptions else "")
