const SIGNAL_LABELS = {
  broker: "Kafka offsets",
  connector_lag: "connector lag metrics",
  event_time_lag: "event-time lag",
  pending_records: "pending records",
  saturation: "saturation",
};

/** Return source lag plus network buffer delay, in seconds. The service compares this sum with `max_delay`. */
export function getTotalLag({ delay: sourceLag, buffer_delay: bufferDelay }) {
  return sourceLag == null ? bufferDelay || null : sourceLag + (bufferDelay ?? 0);
}

export function formatLagSignal({ delay_signal: signal }) {
  return signal && `from ${SIGNAL_LABELS[signal] ?? signal}`;
}
