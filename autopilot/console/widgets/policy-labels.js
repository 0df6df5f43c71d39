// Form labels of the policy keys.

export const STRATEGIES = [
  { name: "predictive", description: "Forecasts the load, and minimizes CU-hours within the lag limit." },
  { name: "adaptive", description: "Scales on the threshold rules below." },
  { name: "stable", description: "Converges on one allocation or schedule, for jobs with expensive restarts." },
];

export const LIMIT_FIELDS = [
  { key: "max_delay", label: "Max lag (max_delay)" },
  { key: "max_cpu", label: "Max CPU (cores)" },
  { key: "max_memory", label: "Max memory" },
  { key: "min_parallelism", label: "Min parallelism" },
  { key: "max_parallelism", label: "Max parallelism" },
  { key: "cooldown", label: "Cooldown" },
  { key: "restart_interval", label: "Min restart interval" },
  { key: "change_timeout", label: "Rollback timeout" },
];

export const SAFETY_FIELDS = [
  { key: "allow_unaligned_rescale", label: "Allow rescaling with unaligned checkpoints" },
  { key: "allow_state_loss", label: "Allow changes that lose state" },
];

export const PARALLELISM_RULES = [
  { key: "scale_up.delay", label: "Scale up on lag", comparison: "above" },
  { key: "scale_up.busy", label: "Scale up on utilization", comparison: "above", isRatio: true },
  { key: "scale_down.busy", label: "Scale down on utilization", comparison: "below", isRatio: true },
];

export const MEMORY_RULES = [
  { key: "scale_up.memory", label: "Increase memory on heap usage", comparison: "above", isRatio: true },
  { key: "scale_up.gc", label: "Increase memory on GC time", comparison: "above", isRatio: true },
  { key: "scale_down.memory", label: "Decrease memory on heap usage", comparison: "below", isRatio: true },
];

export const OOM_FIELD = { key: "scale_up.oom", label: "Increase memory after an out-of-memory error" };

const createAdvancedField = (name, options) => ({ key: `advanced.${name}`, label: name, ...options });

export const STABLE_FIELDS = [
  { key: "convergence.quiet", label: "Converged after no change for" },
  { key: "convergence.total", label: "Convergence timeout" },
  createAdvancedField("parallelism.scale.min"),
  createAdvancedField("parallelism.scale.max"),
  createAdvancedField("delay-detector.scale-up.threshold"),
  createAdvancedField("slot-usage-detector.scale-up.threshold", { isRatio: true }),
  createAdvancedField("slot-usage-detector.scale-down.threshold", { isRatio: true }),
  createAdvancedField("slot-usage-detector.scale-up.sample-interval"),
  createAdvancedField("mem.scale-down.interval"),
  createAdvancedField("resources.memory-scale-up.max"),
];
