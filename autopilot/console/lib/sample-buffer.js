// The service stores one point per minute. An open page buffers each snapshot that it polls, so
// that short time ranges have a higher resolution.

const RETENTION_MINUTES = 15;
const POINT_COUNT = 300;
const MAX_SAMPLE_AGE_SECONDS = 30;
const SERIES_NAMES = ["arrivals", "delay", "cu"];

export function createSampleBuffer() {
  let samples = [];

  function addSample(status) {
    const time = Date.parse(status.read_at) / 1000;
    if (status.health !== "silent" && time > (samples.at(-1)?.time ?? 0)) {
      samples = samples.filter((sample) => sample.time > time - 60 * RETENTION_MINUTES);
      samples.push({ time, ...Object.fromEntries(SERIES_NAMES.map((name) => [name, status[name]])) });
    }
  }

  function resamplePlots(plots, rangeMinutes) {
    if (rangeMinutes > RETENTION_MINUTES) return plots;
    const step = (60 * rangeMinutes) / POINT_COUNT;
    const now = Math.max(plots.now, samples.at(-1)?.time ?? 0);
    const start = (Math.ceil(now / step) - POINT_COUNT) * step;
    function getValue(name, index) {
      const time = start + index * step;
      const latestSample = samples.findLast((sample) => sample.time <= time + step);
      if (time - latestSample?.time < MAX_SAMPLE_AGE_SECONDS) return latestSample[name];
      return plots[name][Math.floor((time - plots.start) / plots.step)] ?? null;
    }
    const series = SERIES_NAMES.map((name) => [
      name,
      Array.from({ length: POINT_COUNT }, (_, index) => getValue(name, index)),
    ]);
    return { ...plots, now, start, step, ...Object.fromEntries(series) };
  }

  return { addSample, resamplePlots };
}
