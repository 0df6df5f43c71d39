"""The precedence of a job's policy layers."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from schemas.config.policy import Policy
from schemas.config.settings import Settings
from schemas.errors import InputError, validate_model

PolicySource = Literal["default", "settings", "annotation", "edit"]


class PolicyLayers(NamedTuple):
    """From lowest to highest precedence: built-in defaults, the settings file (`defaults`, then
    the entry in `jobs`), the annotation, and the runtime override."""

    settings: Settings
    job: str
    annotation: Mapping[str, Any]
    runtime_override: Mapping[str, Any]

    @property
    def overrides(self) -> dict[PolicySource, Mapping[str, Any]]:
        """The layers above the settings file, lowest precedence first."""
        return {"annotation": self.annotation, "edit": self.runtime_override}

    def resolve_policy(self) -> Policy:
        """Merge the layers. Raises `InputError` if the result is invalid."""
        return self.settings.resolve_policy(self.job, *self.overrides.values())

    def dump_layers(self) -> dict[PolicySource, Mapping[str, Any]]:
        """Return the keys that each layer sets, normalized, lowest precedence first."""
        overrides = self._replace(annotation=_normalize_annotation(self.annotation)).overrides
        return {"settings": self.settings.resolve_policy(self.job).dump_set_fields(), **overrides}

    def get_source(self, key: str) -> PolicySource:
        """Return the layer that determines the top-level `key`."""
        layers = self.dump_layers()
        return next((source for source in reversed(layers) if key in layers[source]), "default")


def _normalize_annotation(annotation: Mapping[str, Any]) -> dict[str, Any]:
    """An invalid annotation sets no key; `resolve_policy` reports its error."""
    try:
        return validate_model(Policy, annotation, "annotation").dump_set_fields()
    except InputError:
        return {}
