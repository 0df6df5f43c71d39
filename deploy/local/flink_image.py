"""The equivalent of Flink's container image, made of the local distribution."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from deploy.local.distributions import FLINK_VERSION, install_flink
from deploy.local.process import Process

FLINK_IMAGE = f"flink:{FLINK_VERSION}"
CONFIG_MOUNT_PATH = "/opt/flink/conf"
# The image's entry point runs these scripts, and any other arguments as a command.
_SCRIPT_NAMES = ("jobmanager", "standalone-job", "taskmanager")
# In a pod, these default to every interface.
_ADDRESS_OPTIONS = (
    "rest.bind-address",
    "jobmanager.bind-host",
    "taskmanager.bind-host",
    "taskmanager.host",
)


def start_container(
    container: Mapping[str, Any],
    config_files: Mapping[str, str],
    env: Mapping[str, str],
    address: str,
    directory: Path,
) -> Process:
    """Run a pod's `container` on `address`. `config_files` are mounted at CONFIG_MOUNT_PATH."""
    home, config_directory = install_flink(), directory / "conf"
    shutil.copytree(home / "conf", config_directory, dirs_exist_ok=True)
    for name, text in config_files.items():
        (config_directory / name).write_text(text)
    # Flink 1.20 prefers the legacy file.
    config_name = "flink-conf.yaml" if "flink-conf.yaml" in config_files else "config.yaml"
    with (config_directory / config_name).open("a") as config_file:
        config_file.writelines(f"\n{option}: {address}" for option in _ADDRESS_OPTIONS)
    arguments = [_expand_variables(argument, env) for argument in container["args"]]
    if arguments[0] in _SCRIPT_NAMES:
        arguments[:1] = [f"{arguments[0]}.sh", "start-foreground"]
    arguments = [
        argument.replace(CONFIG_MOUNT_PATH, str(config_directory)) for argument in arguments
    ]
    image_env = {
        "FLINK_HOME": str(home),
        "FLINK_CONF_DIR": str(config_directory),
        "FLINK_LOG_DIR": str(directory),
        "FLINK_PID_DIR": str(directory),
        "PATH": f"{home / 'bin'}:{env['PATH']}",
        "JAVA_TOOL_OPTIONS": f"{env['JAVA_TOOL_OPTIONS']} -Djava.io.tmpdir={directory}",
    }
    return Process(arguments, directory / "container.log", {**env, **image_env})


def _expand_variables(argument: str, env: Mapping[str, str]) -> str:
    return re.sub(r"\$\((\w+)\)", lambda match: env.get(match[1], match[0]), argument)
