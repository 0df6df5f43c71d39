from typing import Annotated

import typer

from autopilot.cli.options import JsonOption
from autopilot.cli.output import print_json, print_text
from schemas.errors import validate_model
lazy from schemas.cost import ResourceSpec
lazy from schemas.messages.allocation import Resources
lazy from schemas.units import format_bytes

app = typer.Typer()


@app.command("cost")
def show_cost(
    parallelism: Annotated[int, typer.Option(min=1, max=10**6, help="Slots that the job needs.")],
    slots: Annotated[int, typer.Option(min=1, help="Slots per TaskManager.")] = 1,
    tm_cpu: Annotated[str, typer.Option(help="Cores per TaskManager.")] = "1",
    tm_memory: Annotated[str, typer.Option(help="Memory per TaskManager.")] = "4GiB",
    jm_cpu: Annotated[str, typer.Option(help="Cores of the JobManager.")] = "1",
    jm_memory: Annotated[str, typer.Option(help="Memory of the JobManager.")] = "4GiB",
    as_json: JsonOption = False,
) -> None:
    """Calculate the TaskManager count and compute units (CU) of an allocation."""
    options = {
        "slots_per_task_manager": slots,
        "task_manager": {"cpu": tm_cpu, "memory": tm_memory},
        "job_manager": {"cpu": jm_cpu, "memory": jm_memory},
    }
    resources = validate_model(Resources, options, "options")
    cost = ResourceSpec.from_resources(resources).get_cost(parallelism)
    cu = round(cost.cu, 4)
    if as_json:
        print_json(
            {
                "task_managers": cost.task_manager_count,
                "slots_per_task_manager": cost.slots_per_task_manager,
                "cu": int(cu) if cu.is_integer() else cu,
            }
        )
    else:
        print_text(
            f"{cu:g} CU: {cost.task_manager_count} TaskManagers with {cost.slots_per_task_manager} "
            f"slots each; {cost.cpu:g} cores and {format_bytes(cost.memory)} including the "
            "JobManager"
        )
