# One proxy, with TLS towards clients and towards nodes. TLS_DIR is the folder of the PEM files.
sources:
  - Cassandra:
      name: cassandra
      listen_addr: &address "${LISTEN:-127.0.0.1:19042}"
      tls:
        certificate_path: "${TLS_DIR:-tls}/proxy.crt"
        private_key_path: "${TLS_DIR:-tls}/proxy.key"
        # Or, in place of those two, a PKCS#12 file:
        # keystore_path: "${TLS_DIR:-tls}/proxy.p12"
        # keystore_password_file: "${TLS_DIR:-tls}/password"
        # To admit only clients with a certificate that this authority signed:
        # certificate_authority_path: "${TLS_DIR:-tls}/clients-ca.crt"
      chain:
        - CassandraSinkCluster:
            first_contact_points: ["${CASSANDRA:-127.0.0.1:9042}"]
            tls:
              certificate_authority_path: "${TLS_DIR:-tls}/nodes-ca.crt"
              # Each node's certificate must have its IP address, or the DNS name of a contact point.
              verify_hostname: true
              # If the certificates have some other name:
              # server_name: "cassandra.example.com"
              # For nodes that ask for a certificate:
              # certificate_path: "${TLS_DIR:-tls}/proxy.crt"
              # private_key_path: "${TLS_DIR:-tls}/proxy.key"
            local_shotover_host_id: &host_id "2dd022d6-2937-4754-89d6-02d2933a8f7a"
            shotover_nodes:
              - address: *address
                data_center: "${DATA_CENTER:-datacenter1}"
                rack: "${RACK:-rack1}"
                host_id: *host_id
