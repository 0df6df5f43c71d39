apiVersion: v2
name: flink-autopilot
description: An autoscaler for Apache Flink that keeps a delay limit for the fewest CU-hours
version: 0.1.0
appVersion: 0.1.0
