apiVersion: v2
name: shotover
description: A layer-7 proxy for Apache Cassandra, as an autoscaled tier
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.23.0-0"
