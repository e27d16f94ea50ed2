# helm install shotover packaging/helm/shotover --values packaging/helm/example.yaml
image:
  repository: shotover-proxy
cassandra:
  contactPoints: [cassandra.db.svc]
  dataCenter: dc1
  credentialsSecret: shotover-login
racks:
  - { name: rack1, nodeSelector: { topology.kubernetes.io/zone: zone-a } }
  - { name: rack2, nodeSelector: { topology.kubernetes.io/zone: zone-b } }
tokenSecret: shotover-token
transforms:
  - QueryRules:
      rules:
        - { name: no-truncate, match: { kind: Truncate }, action: { Deny: {} } }
