//! Real drivers and real nodes on either side of the proxy. Most tests share four clusters.

mod backend;
mod balancer;
mod cells;
mod certificate_logins;
mod compatibility_table;
mod cqlsh;
mod driver_logs;
mod fleet;
mod front;
mod live_changes;
mod logins;
mod logins_turned_on;
mod prepared;
mod protocol;
mod scenarios;
mod schema;
mod several_proxies;
mod steady_writer;
mod tls;
mod tls_certificates;
mod tls_nodes;
mod tls_tools;
mod translation;
mod use_disabled;
