sources:
  - Cassandra:
      name: masked
      listen_addr: 127.0.0.1:19042
      chain:
        - MaskColumn: {keyspace: shop, table: customers, column: card}
        - CassandraSinkSingle:
            remote_address: ${CASSANDRA:-127.0.0.1:9042}
