# One proxy that serves from the old cluster, and mirrors every write to the new one. See docs/migration.md.
sources:
  - Cassandra:
      name: cassandra
      listen_addr: &address "${LISTEN:-127.0.0.1:19042}"
      chain:
        - Tee:
            name: new_cluster
            # To compare reads, set writes_only to false and behavior to LogWarningOnMismatch.
            writes_only: true
            behavior: Ignore
            # Until the clients' logins work on the new cluster, which they must before it leads:
            # credentials_file: new-cluster-login.yaml
            chain:
              - CassandraSinkCluster:
                  first_contact_points: ["${NEW_CLUSTER:-10.1.1.1:9042}"]
                  local_shotover_host_id: &host_id "2dd022d6-2937-4754-89d6-02d2933a8f7a"
                  # This list picks the new cluster's data center and rack. Drivers see the one below.
                  shotover_nodes:
                    - address: *address
                      data_center: "${NEW_DATA_CENTER:-dc1}"
                      rack: "${NEW_RACK:-rack1}"
                      host_id: *host_id
        - CassandraSinkCluster:
            first_contact_points: ["${OLD_CLUSTER:-10.0.1.1:9042}"]
            local_shotover_host_id: *host_id
            shotover_nodes:
              - address: *address
                data_center: "${OLD_DATA_CENTER:-dc1}"
                rack: "${OLD_RACK:-rack1}"
                host_id: *host_id
