# One proxy, with TLS towards clients and towards nodes. TLS_DIR is the folder of the PEM files.
sources:
  - Cassandra:
      name: cassandra
      listen_addr: &address "${LISTEN:-127.0.0.1:19042}"
      tls:
        certificate_path: "${TLS_DIR:-tls}/proxy.crt"
        private_key_path: "${TLS_DIR:-tls}/proxy.key"
        # To admit only clients with a certificate that this authority signed:
        # certificate_authority_path: "${TLS_DIR:-tls}/clients-ca.crt"
      chain:
        - CassandraSinkCluster:
            first_contact_points: ["${CASSANDRA:-127.0.0.1:9042}"]
            tls:
              certificate_authority_path: "${TLS_DIR:-tls}/nodes-ca.crt"
              # Each node's certificate must name its IP address.
              verify_hostname: true
              # For nodes that ask for a certificate:
              # certificate_path: "${TLS_DIR:-tls}/proxy.crt"
              # private_key_path: "${TLS_DIR:-tls}/proxy.key"
            local_shotover_host_id: &host_id "2dd022d6-2937-4754-89d6-02d2933a8f7a"
            shotover_nodes:
              - address: *address
                data_center: "${DATA_CENTER:-datacenter1}"
                rack: "${RACK:-rack1}"
                host_id: *host_id
