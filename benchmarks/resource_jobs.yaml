# The cases of `benchmarks.simulated_resources`. `traffic` names a generator in traffic.py.
- traffic: daily
  peak_rate: 20000
  max_delay: 2m
  job:
    name: heavy-source  # six source subtasks use most of the CPU, and the wide vertex waits on I/O
    operators:
      - {name: decode, capacity: 6000, partitions: 6, cpu_per_record: 200us}
      - {name: enrich, capacity: 900, inputs: {from: decode, ship: rebalance}, cpu_per_record: 40us}
    resources: {slots_per_task_manager: 2, task_manager: {cpu: 2, memory: 4GiB}}
    downtime: 15s
    warm_up: 45s
    drift: 4%
    noise: 3%
- traffic: noisy
  peak_rate: 30000
  max_delay: 3m
  job:
    name: hot-key  # one subtask needs a whole core at the peak, at any parallelism
    operators:
      - {name: read, capacity: 15000, partitions: 20, cpu_per_record: 35us}
      - name: score
        capacity: 4500
        inputs: read
        max_parallelism: 120
        hot_key: 8%
        unevenness: 15%
        cpu_per_record: 190us
        heap: {state: 300MiB}
    resources: {slots_per_task_manager: 3, task_manager: {cpu: 3, memory: 12GiB}}
    downtime: 25s
    drift: 5%
    noise: 4%
- traffic: flash_crowd
  peak_rate: 15000
  max_delay: 3m
  job:
    name: window  # heap state follows the rate, up to 9 GiB in a flash crowd
    operators:
      - {name: read, capacity: 14000, partitions: 16, cpu_per_record: 40us}
      - name: window
        capacity: 2600
        inputs: read
        max_parallelism: 120
        unevenness: 20%
        cpu_per_record: 130us
        heap: {state: 400MiB, per_record: 1KiB, retention: 10m}
    resources: {slots_per_task_manager: 2, task_manager: {cpu: 2, memory: 8GiB}}
    downtime: 35s
    drift: 5%
    noise: 3%
- traffic: steps
  peak_rate: 16000
  max_delay: 5m
  job:
    name: small-cache  # most RocksDB reads miss the cache, which makes a record 4 times slower
    operators:
      - {name: read, capacity: 16000, partitions: 16, cpu_per_record: 30us}
      - name: deduplicate
        capacity: 4000
        inputs: read
        max_parallelism: 240
        unevenness: 20%
        cpu_per_record: 160us
        rocksdb: {state: 50GiB, working_set: 16%, cache_miss: 1200us}
    resources: {slots_per_task_manager: 3, task_manager: {cpu: 3, memory: 4GiB}}
    downtime: 70s
    warm_up: 3m
    cold_speed: 50%
    drift: 6%
    noise: 4%
- traffic: bursts
  peak_rate: 400
  max_delay: 2m
  job:
    name: tiny  # one subtask per vertex suffices, so the JobManager is half of the cost
    operators:
      - {name: read, capacity: 8000, partitions: 3, cpu_per_record: 120us}
      - {name: alert, capacity: 2500, inputs: read, cpu_per_record: 300us, heap: {state: 60MiB}}
    downtime: 10s
    warm_up: 30s
    noise: 5%
- traffic: daily
  peak_rate: 18000
  max_delay: 2m
  job:
    name: best-shape  # a saturated subtask uses exactly its core, so no redeployment can pay
    operators:
      - {name: transform, capacity: 2500, partitions: 120, cpu_per_record: 385us}
    resources:
      task_manager: {cpu: 1, memory: 2GiB}
      job_manager: {cpu: 0.25, memory: 1GiB}
    downtime: 15s
    warm_up: 30s
    drift: 5%
    noise: 3%
