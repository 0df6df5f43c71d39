"""Renders a comparison as one self-contained HTML page."""

from datetime import UTC, datetime

import jinja2

from autopilot.simulate import plot
from autopilot.simulate.comparison import SCALER_TITLES, Comparison
from schemas.units import MINUTE, format_duration, format_rate

MAX_LISTED_CHANGES = 500
# The lag axis limit, as a multiple of `max_delay`, so that an outage does not compress the plot.
_MAX_LAG_AXIS_FACTOR = 5


def render_report(comparison: Comparison) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"format_duration": format_duration, "format_rate": format_rate}
    traffic = comparison.traffic
    return environment.get_template("report.html").render(
        comparison=comparison,
        columns=comparison.columns,
        titles=SCALER_TITLES,
        start_time=datetime.fromtimestamp(traffic.start_time, UTC),
        time_ticks=plot.build_time_ticks(traffic.start_time, traffic.duration_seconds),
        rate_axis=_build_rate_axis(traffic.peak_rate),
        cu_axes=_build_cu_axes(comparison),
        lag_axis=_build_lag_axis(comparison),
        view_box_width=plot.VIEW_BOX_WIDTH,
        view_box_height=plot.VIEW_BOX_HEIGHT,
        max_listed_changes=MAX_LISTED_CHANGES,
    )


def _build_rate_axis(peak_rate: float) -> plot.Axis:
    for unit, suffix in ((1e6, "M"), (1e3, "k")):
        if peak_rate > unit:
            return plot.build_value_axis(peak_rate, unit, suffix)
    return plot.build_value_axis(peak_rate)


def _build_cu_axes(comparison: Comparison) -> dict[str, plot.Axis]:
    """The scalers share one scale, except an outlier: the HPA can scale up without bound."""
    max_cu_by_scaler = {
        name: max(minute.cu for minute in result.minutes)
        for name, result in comparison.results.items()
    }
    shared_max_cu = min(max(max_cu_by_scaler.values()), 2 * max_cu_by_scaler["fixed"])
    return {
        name: plot.build_value_axis(max(shared_max_cu, cu)) for name, cu in max_cu_by_scaler.items()
    }


def _build_lag_axis(comparison: Comparison) -> plot.Axis:
    max_delay_seconds = comparison.policy.max_delay
    max_lag_seconds = max(result.max_lag_seconds for result in comparison.results.values())
    max_seconds = min(
        max(1.5 * max_delay_seconds, max_lag_seconds), _MAX_LAG_AXIS_FACTOR * max_delay_seconds
    )
    if max_seconds > 3 * MINUTE:
        return plot.build_value_axis(max_seconds, MINUTE, " min")
    return plot.build_value_axis(max_seconds, 1, " s")
