"""Reads and writes the files of a simulation, except its traffic."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from autopilot.settings_loader import read_yaml_file
from controller.policy.model.flink_memory import InvalidMemoryConfigError
from controller.simulation.baselines.apache_options import (
    ApacheOptions,
    find_options,
    parse_options,
)
from controller.simulation.resources.deployment import build_deployment
from schemas.config.job_model import JobModel
from schemas.config.yaml_loader import dump_yaml
from schemas.cost import ResourceSpec
from schemas.errors import InputError, validate_model

# Written even at their default values, because the user should review them.
_EXPLICIT_FIELDS = {"version", "request_delay", "task_manager_startup", "downtime", "warm_up"}


def read_job_model(path: Path) -> JobModel:
    model = validate_model(JobModel, read_yaml_file(path), str(path))
    if model.has_resource_usage:
        try:
            build_deployment(
                ResourceSpec.from_resources(model.resources.to_resources()), model.options
            )
        except InvalidMemoryConfigError as error:
            raise InputError(f"{path}: resources and options: {error}") from None
    return model


def format_job_model(model: JobModel) -> str:
    field_names = _EXPLICIT_FIELDS | (
        {"redeployment_downtime"} if model.has_resource_usage else set()
    )
    explicit_fields = model.model_dump(mode="json", include=field_names)
    return dump_yaml(explicit_fields | model.dump_set_fields())


def read_apache_options(
    path: Path | None, overrides: Sequence[str]
) -> tuple[ApacheOptions, list[str]]:
    """Each of `overrides` has the form `key=value`."""
    raw_options: dict[str, Any] = dict(find_options(read_yaml_file(path))) if path else {}
    if path and not raw_options:
        raise InputError(
            f"{path} sets no job.autoscaler.* option; check the file, or omit --apache-config"
        )
    for override in overrides:
        key, separator, value = override.partition("=")
        if not separator:
            raise InputError(f"--apache {override}: expected key=value, as in metrics.window=5m")
        raw_options[key.strip()] = value.strip()
    return parse_options(raw_options, "Apache's options")


def check_writable(path: Path, input_paths: Iterable[Path | None]) -> None:
    """Call this before the simulation, so that a typo fails early and overwrites no input."""
    if path.exists() and any(
        input_path and input_path.exists() and path.samefile(input_path)
        for input_path in input_paths
    ):
        raise InputError(f"{path} is one of the input files; choose another output path")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"cannot write {path}; specify a file in a writable directory")


def write_text_file(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another path") from None
