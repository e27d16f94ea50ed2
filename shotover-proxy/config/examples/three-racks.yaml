# One proxy for each of three racks. All three load this file, and HOST_ID tells each which entry it is:
#   HOST_ID=22222222-2222-4222-8222-222222222222 shotover-proxy -t three-racks.yaml -c ../config.yaml
sources:
  - Cassandra:
      name: cassandra
      listen_addr: "${LISTEN:-0.0.0.0:9042}"
      chain:
        - CassandraSinkCluster:
            first_contact_points: ["10.0.1.1:9042", "10.0.2.1:9042", "10.0.3.1:9042"]
            # No default: two proxies must never take the same entry.
            local_shotover_host_id: "${HOST_ID}"
            shotover_nodes:
              - address: "10.0.1.100:9042"
                data_center: "${DATA_CENTER:-dc1}"
                rack: rack1
                host_id: "11111111-1111-4111-8111-111111111111"
              - address: "10.0.2.100:9042"
                data_center: "${DATA_CENTER:-dc1}"
                rack: rack2
                host_id: "22222222-2222-4222-8222-222222222222"
              - address: "10.0.3.100:9042"
                data_center: "${DATA_CENTER:-dc1}"
                rack: rack3
                host_id: "33333333-3333-4333-8333-333333333333"
