// The gocql 2 adapter. ../build adds main.go and adapter.go from ../go to this file.
package main

import (
	"github.com/apache/cassandra-gocql-driver/v2"
	"github.com/apache/cassandra-gocql-driver/v2/lz4"
	"github.com/apache/cassandra-gocql-driver/v2/snappy"
)

// release is the part of the adapter that is for gocql 2 alone.
type release struct{}

func (release) configure(cluster *gocql.ClusterConfig, fallback gocql.HostSelectionPolicy, compression string) {
	cluster.Logger = gocql.NewLogger(gocql.LogLevelWarn)
	cluster.PoolConfig.HostSelectionPolicy = gocql.TokenAwareHostPolicy(fallback, gocql.ShuffleReplicas())
	switch compression {
	case "lz4":
		cluster.Compressor = lz4.LZ4Compressor{}
	case "snappy":
		cluster.Compressor = snappy.SnappyCompressor{}
	}
}

func (release) hosts(session *gocql.Session) []any {
	addresses := []any{}
	for _, host := range session.GetHosts() {
		addresses = append(addresses, host.ConnectAddressAndPort())
	}
	return addresses
}
