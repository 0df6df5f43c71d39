"""Prints plans and resource reviews to the terminal."""

from typing import Any

from autopilot.cli.output import format_optional, print_table, print_text
from autopilot.operations.plan_views import PlanView
from autopilot.operations.plans import PlanList, SavedPlan
from controller.policy.plans.review import Review
from schemas.config.yaml_loader import dump_yaml


def print_yaml(document: Any) -> None:
    print_text(dump_yaml(document).rstrip())


def print_plans(plan_list: PlanList) -> None:
    if not plan_list.plans:
        print_text(f"{plan_list.job} has no plans; add one with `autopilot plan save`.")
        return
    rows = [
        (
            plan.name,
            _format_plan_state(plan),
            len(plan.periods),
            f"{plan.next_triggers[0].time:%a %d %b %H:%M %Z}" if plan.next_triggers else None,
            format_optional(plan.cu_hours_a_week, _format_number),
        )
        for plan in plan_list.plans
    ]
    print_table(["Plan", "State", "Periods", "Next trigger", "CU-hours per week"], rows)


def print_plan(title: str, plan: PlanView) -> None:
    cost_text = f", {plan.cu_hours_a_week:,.0f} CU-hours per week" if plan.cu_hours_a_week else ""
    print_text(f"{title} ({plan.plan['timezone']}{cost_text})\n")
    rows = [
        (
            period.when,
            period.parallelism,
            format_optional(period.cu, _format_number),
            "now" if index == plan.in_force else "",
        )
        for index, period in enumerate(plan.periods)
    ]
    print_table(["Period", "Highest parallelism", "CU", "Active"], rows)
    for period in plan.periods:
        for note in [period.fault] if period.fault else period.notes:
            print_text(f"{period.when}: {note}")
    if trigger_times := [f"{trigger.time:%a %d %b %H:%M}" for trigger in plan.next_triggers]:
        print_text(f"\nNext triggers: {', '.join(trigger_times)}")


def print_review(review: Review) -> None:
    if not review.differences:
        print_text("The job already runs with these resources.")
    if applied_changes := [change for change in review.differences if change.applied]:
        rows = [(change.what, change.now, change.planned) for change in applied_changes]
        print_table(["Change", "Current", "Planned"], rows)
        method = "by a stateful restart" if review.restarts else "in place"
        print_text(f"\n{review.cu_now:.4g} -> {review.cu:.4g} CU, {method}.")
    if deferred_changes := [change for change in review.differences if not change.applied]:
        print_text(f"\nNot applied; these require a new deployment ({review.cu_planned:.4g} CU):")
        for change in deferred_changes:
            print_text(f"  {change.what} -> {change.planned}\n    {change.how}")
    for note in review.notes:
        print_text(note)


def _format_plan_state(plan: SavedPlan) -> str:
    if plan.applied:
        return "applied"
    return "pending the next deployment" if plan.awaits_deployment else "saved"


def _format_number(value: float) -> str:
    return f"{round(value, 2):g}"
