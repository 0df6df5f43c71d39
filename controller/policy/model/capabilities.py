"""What the cluster of a job lets a change set."""

from schemas.messages.snapshot import Snapshot


def can_resize(snapshot: Snapshot) -> bool:
    """The TaskManagers of a session cluster serve other jobs too."""
    control = snapshot.control
    return control is None or (control.resize and not control.shared)
