# One proxy in front of a whole cluster.
sources:
  - Cassandra:
      name: cassandra
      listen_addr: "127.0.0.1:19042"
      chain:
        - CassandraSinkCluster:
            first_contact_points: ["127.0.0.1:9042"]
            connect_timeout_ms: 3000
            local_shotover_host_id: "2dd022d6-2937-4754-89d6-02d2933a8f7a"
            shotover_nodes:
              - address: "127.0.0.1:19042"
                data_center: datacenter1
                rack: rack1
                host_id: "2dd022d6-2937-4754-89d6-02d2933a8f7a"
