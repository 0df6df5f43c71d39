"""The latest samples of each JVM. They have no job id, so each job looks up its processes."""

from controller.metrics.jvm import CPU_TIME, build_jvm, select_gc_pause_metrics
from controller.metrics.samples import Sample
from schemas.messages.snapshot import JvmMetrics

type ProcessKey = tuple[str, str]
"""A sample's `task_manager_id` and `origin`."""

_MAX_PROCESSES = 50_000


class JvmSamples:
    def __init__(self) -> None:
        self._samples_by_process: dict[ProcessKey, dict[str, Sample]] = {}

    def add_sample(self, sample: Sample) -> None:
        process_key = sample.task_manager_id, sample.origin
        if sample.delta_start_time is None and (
            process_key in self._samples_by_process
            or len(self._samples_by_process) < _MAX_PROCESSES
        ):
            samples = self._samples_by_process.setdefault(process_key, {})
            if sample.metric not in samples or sample.time > samples[sample.metric].time:
                samples[sample.metric] = sample

    def delete_expired_processes(self, min_time: float) -> None:
        self._samples_by_process = {
            process_key: samples
            for process_key, samples in self._samples_by_process.items()
            if any(sample.time >= min_time for sample in samples.values())
        }

    def get_latest_samples(
        self, process_key: ProcessKey | None, min_time: float
    ) -> dict[str, Sample]:
        samples = self._samples_by_process.get(process_key, {}) if process_key else {}
        return {metric: sample for metric, sample in samples.items() if sample.time >= min_time}


class JvmMetricsBuilder:
    """For one job. Emits each counter sample once: a repeat would imply zero GC or CPU time."""

    def __init__(self) -> None:
        self._emitted_times: dict[tuple[str | None, str], float] = {}
        """The timestamp of the last emitted sample, by JVM id and field."""

    def build_metrics(self, process: JvmMetrics, samples: dict[str, Sample]) -> JvmMetrics:
        jvm = build_jvm(process, {metric: sample.value for metric, sample in samples.items()})
        repeated_fields: dict[str, None] = {}
        for field, metrics in (("gc_ms", select_gc_pause_metrics(samples)), ("cpu_ms", [CPU_TIME])):
            if sample_times := [samples[metric].time for metric in metrics if metric in samples]:
                if self._emitted_times.get((jvm.id, field)) == max(sample_times):
                    repeated_fields[field] = None
                self._emitted_times[jvm.id, field] = max(sample_times)
        return jvm.model_copy(update=repeated_fields)
