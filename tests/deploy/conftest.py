import json
import subprocess

import pytest
from ruamel.yaml import YAML

from deploy.local import find_program


@pytest.fixture
def render_chart(pytestconfig, tmp_path):
    """A function that renders the chart's objects, or raises ValueError with Helm's error."""
    helm_path = find_program("helm", brew="helm", conda="kubernetes-helm")

    def render_chart(values, namespace="default"):
        (tmp_path / "values.json").write_text(json.dumps(values))
        chart_directory = pytestconfig.rootpath / "deploy/helm"
        command = [
            helm_path,
            "template",
            "autopilot",
            chart_directory,
            "-n",
            namespace,
            "-f",
            "values.json",
        ]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        if result.returncode:
            raise ValueError(result.stderr)
        return list(filter(None, YAML(typ="safe").load_all(result.stdout)))

    return render_chart
