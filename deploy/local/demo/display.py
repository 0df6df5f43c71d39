"""Displays the demo's samples: a live panel on a terminal, and plain lines otherwise."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from deploy.local.demo.scenario import DemoSample
from schemas.messages.event import Event
from schemas.units import format_rate

_BAR_CHARACTERS = " ▁▂▃▄▅▆▇█"
_LINE_INTERVAL_SECONDS = 5


@contextmanager
def open_display() -> Iterator[Callable[[DemoSample], None]]:
    console = Console()
    if not console.is_interactive:
        yield LineDisplay().show_sample
        return
    with Live(console=console, auto_refresh=False) as live:
        yield PanelDisplay(live).show_sample


class LineDisplay:
    def __init__(self) -> None:
        self._start_time = self._printed_at = time.monotonic()
        self._previous_sample: DemoSample | None = None

    def show_sample(self, sample: DemoSample) -> None:
        previous_sample, now = self._previous_sample, time.monotonic()
        lines = [
            _format_change(event)
            for event in sample.changes[len(previous_sample.changes) if previous_sample else 0 :]
        ]
        if not previous_sample or sample.stage != previous_sample.stage:
            lines.append(f"== {sample.stage}")
        has_new_code = not previous_sample or sample.status.code != previous_sample.status.code
        if lines or has_new_code or now - self._printed_at >= _LINE_INTERVAL_SECONDS:
            self._printed_at = now
            lines.append(
                f"{now - self._start_time:4.0f} s  rate {format_rate(sample.rate):>5}  "
                f"backlog {sample.lag.backlog_records:>5,}  parallelism {sample.slot_count}  "
                f"{sample.status.reason}"
            )
            print(*lines, sep="\n", flush=True)
        self._previous_sample = sample


class PanelDisplay:
    def __init__(self, live: Live) -> None:
        self._live = live
        self._history: deque[tuple[float, int, int]] = deque(maxlen=300)

    def show_sample(self, sample: DemoSample) -> None:
        self._history.append((sample.rate, sample.lag.backlog_records, sample.slot_count))
        chart_width = max(1, self._live.console.width - 28)
        rates, backlogs, slot_counts = zip(*list(self._history)[-chart_width:], strict=True)
        charts = Table.grid("", "", "", padding=(0, 2))
        charts.add_row("rate", f"{format_rate(sample.rate):>7}", _render_chart(rates, "cyan"))
        charts.add_row(
            "backlog",
            f"{sample.lag.backlog_records:>7,}",
            _render_chart(backlogs, "red", sample.rate),
        )
        charts.add_row(
            "parallelism", f"{sample.slot_count:>7}", _render_chart(slot_counts, "green")
        )
        parallelism_text = ", ".join(
            f"{name} {parallelism}" for name, parallelism in sample.parallelism.items()
        )
        body = Group(
            charts,
            Text(f"\nSubtasks: {parallelism_text}"),
            Text(f"Autopilot: {sample.status.reason}"),
            *(Text(f"\n{_format_change(event)}", "bold") for event in sample.changes[-3:]),
        )
        self._live.update(Panel(body, title=Text(sample.stage), title_align="left"), refresh=True)


def _render_chart(values: Sequence[float], color: str, min_upper_bound: float = 1) -> Text:
    upper_bound = max(*values, min_upper_bound)
    max_level = len(_BAR_CHARACTERS) - 1
    bars = (_BAR_CHARACTERS[round(value / upper_bound * max_level)] for value in values)
    return Text("".join(bars), color)


def _format_change(event: Event) -> str:
    return f"{event.time.astimezone():%H:%M:%S} Change {event.kind}: {event.reason}"
