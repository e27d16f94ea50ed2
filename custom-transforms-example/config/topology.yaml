sources:
  - Cassandra:
      name: masked
      listen_addr: 127.0.0.1:19042
      chain:
        - MaskColumn: {keyspace: shop, table: customers, column: card}
        - CassandraSinkCluster:
            first_contact_points: ["${CASSANDRA:-127.0.0.1:9042}"]
            local_shotover_host_id: &id 2dd022d6-2937-4754-89d6-02d2933a8f7a
            shotover_nodes:
              - {address: 127.0.0.1:19042, data_center: "${DATA_CENTER:-datacenter1}", rack: rack1, host_id: *id}
