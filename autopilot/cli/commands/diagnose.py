import typer

from autopilot.cli.finding_reports import print_findings
from autopilot.cli.options import ConfigOption, DataDirOption, JobArgument, JsonOption
from autopilot.cli.output import print_json, print_text
lazy from autopilot.operations import diagnosis
lazy from autopilot.service.client import run_operation

app = typer.Typer()


@app.command("diagnose")
def diagnose_job(
    job: JobArgument,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """List a job's problems by severity, each with its evidence and its fix."""
    result = run_operation(config, data_dir, lambda runtime: diagnosis.diagnose_job(runtime, job))
    if as_json:
        print_json(result)
        return
    if not result.findings:
        print_text(f"No problems were found in {result.job}.")
    print_findings(result.findings, result.limiting_resource)
    for source in result.sources:
        print_text(f"{source.summary}.\n  {source.evidence} {source.improvement or ''}".rstrip())
