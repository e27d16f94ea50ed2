package main

import (
	"sync"

	"github.com/gocql/gocql"
)

// release is the part of the adapter that is for gocql 1 alone.
type release struct {
	policy *watchedPolicy
}

func (r *release) configure(cluster *gocql.ClusterConfig, fallback gocql.HostSelectionPolicy, compression string) {
	r.policy = &watchedPolicy{HostSelectionPolicy: gocql.TokenAwareHostPolicy(fallback)}
	cluster.PoolConfig.HostSelectionPolicy = r.policy
	switch compression {
	case "lz4":
		cluster.Compressor = lz4Compressor{}
	case "snappy":
		cluster.Compressor = gocql.SnappyCompressor{}
	}
}

func (r *release) hosts(*gocql.Session) []any {
	addresses := []any{}
	for address := range r.policy.hosts.Range {
		addresses = append(addresses, address)
	}
	return addresses
}

// watchedPolicy notes the hosts that gocql hands to its policy: a session does not list them.
type watchedPolicy struct {
	gocql.HostSelectionPolicy
	hosts sync.Map
}

func (p *watchedPolicy) AddHost(host *gocql.HostInfo) {
	p.hosts.Store(host.ConnectAddressAndPort(), true)
	p.HostSelectionPolicy.AddHost(host)
}

func (p *watchedPolicy) RemoveHost(host *gocql.HostInfo) {
	p.hosts.Delete(host.ConnectAddressAndPort())
	p.HostSelectionPolicy.RemoveHost(host)
}
