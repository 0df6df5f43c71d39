"""Shows progress on standard error: a bar on a terminal, and otherwise a few log lines."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress


@contextmanager
def show_progress(total_seconds: float) -> Iterator[Callable[[float], None]]:
    """Yield a callback that advances the progress by `increment_seconds` of `total_seconds`."""
    is_terminal = sys.stderr.isatty()
    update_interval_seconds = total_seconds / (200 if is_terminal else 4)
    completed_seconds = displayed_seconds = 0.0
    with Progress(
        console=Console(stderr=True), transient=True, disable=not is_terminal
    ) as progress_bar:
        task_id = progress_bar.add_task("Simulating", total=total_seconds)

        def advance_progress(increment_seconds: float) -> None:
            nonlocal completed_seconds, displayed_seconds
            completed_seconds += increment_seconds
            if completed_seconds >= displayed_seconds + update_interval_seconds - 1e-3:
                displayed_seconds += update_interval_seconds
                progress_bar.update(task_id, completed=completed_seconds)
                if not is_terminal:
                    print(
                        f"Simulating: {completed_seconds / total_seconds:.0%}",
                        file=sys.stderr,
                        flush=True,
                    )

        yield advance_progress
