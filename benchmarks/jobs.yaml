# The simulated benchmark's jobs. Each gets traffic that peaks at 100,000 records/s.
- max_delay: 1m
  job:
    name: etl  # small state, fast restarts
    operators:
      - {name: read, capacity: 9000, partitions: 24, unevenness: 10%}
      - {name: parse, capacity: 5000, inputs: {from: read, ship: rebalance}, contention: 0.3%}
      - {name: write, capacity: 8000, inputs: {from: parse, ship: rebalance, ratio: 0.8}}
    resources: {slots_per_task_manager: 2}
    downtime: 15s
    warm_up: 30s
    drift: 5%
    noise: 3%
- max_delay: 3m
  job:
    name: sessions  # large keyed state, slow restarts
    operators:
      - {name: read, capacity: 12000, partitions: 32, unevenness: 15%}
      - {name: window, capacity: 4000, inputs: read, max_parallelism: 240, unevenness: 30%, contention: 0.5%}
      - {name: write, capacity: 3000, inputs: {from: window, ship: rebalance, ratio: 0.1}}
    resources: {slots_per_task_manager: 4}
    task_manager_startup: 60s
    downtime: 75s
    warm_up: 4m
    cold_speed: 50%
    drift: 10%
    noise: 5%
- max_delay: 2m
  job:
    name: join  # two sources, a mildly hot key, and a side output in its own slot-sharing group
    operators:
      - {name: clicks, capacity: 10000, partitions: 30, traffic_weight: 4}
      - {name: orders, capacity: 6000, partitions: 12, unevenness: 20%}
      - {name: join, capacity: 6000, inputs: [clicks, orders], max_parallelism: 120, unevenness: 20%, hot_key: 1%}
      - {name: write, capacity: 5000, inputs: {from: join, ship: rebalance, ratio: 0.4}}
      - {name: unmatched, capacity: 1500, inputs: {from: join, ship: rebalance, ratio: 0.03}, slot_sharing_group: side}
    downtime: 40s
    warm_up: 90s
    drift: 8%
    noise: 4%
