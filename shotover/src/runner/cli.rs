//! The command line.

use crate::net::Address;
use clap::{Args, Parser, ValueEnum};
use std::num::NonZeroUsize;
use std::path::PathBuf;

/// A token-aware, pooling proxy for Apache Cassandra.
///
/// Start it with --contact-point, or with a topology file and a config file.
#[derive(Debug, Parser)]
#[command(name = "shotover-proxy", version)]
pub(super) struct Cli {
    /// Sources and their chains [default: config/topology.yaml]
    #[arg(short, long, value_name = "PATH", conflicts_with = "Direct")]
    pub topology_file: Option<PathBuf>,

    /// Logging, metrics and memory limits [default: config/config.yaml, or none with --contact-point]
    #[arg(short, long, value_name = "PATH")]
    pub config_file: Option<PathBuf>,

    /// Worker threads [default: the number of cores]
    #[arg(long, value_name = "N")]
    pub core_threads: Option<NonZeroUsize>,

    /// Stack size of each worker
    #[arg(long, value_name = "BYTES", default_value_t = 2 << 20, value_parser = clap::value_parser!(u32).range(128 << 10..))]
    pub stack_size: u32,

    /// Logs go to stdout
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t = LogFormat::Human)]
    pub log_format: LogFormat,

    #[command(flatten)]
    pub direct: Direct,
}

/// The flags that stand in for a topology file.
#[derive(Debug, Args)]
#[command(next_help_heading = "Without files")]
pub(super) struct Direct {
    /// A node of the cluster. Repeat it for more
    #[arg(long = "contact-point", value_name = "HOST[:PORT]")]
    pub contact_points: Vec<Address>,

    /// Where to accept clients
    #[arg(long, value_name = "IP[:PORT]", default_value = "127.0.0.1:9042", requires = "contact_points")]
    pub listen: Address,

    /// Where drivers are told that the proxy is [default: --listen]
    #[arg(long, value_name = "IP[:PORT]", requires = "contact_points")]
    pub advertise: Option<Address>,

    /// The data center to use [default: that of the first contact point to answer]
    #[arg(long, value_name = "NAME", requires = "contact_points")]
    pub data_center: Option<String>,

    /// The rack to prefer [default: that of the first contact point to answer]
    #[arg(long, value_name = "NAME", requires = "contact_points")]
    pub rack: Option<String>,

    /// YAML with the `username` and `password` for discovery [default: SHOTOVER_USERNAME and
    /// SHOTOVER_PASSWORD, else a client's login]
    #[arg(long, value_name = "PATH", requires = "contact_points")]
    pub credentials_file: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(super) enum LogFormat {
    Human,
    /// One object per line
    Json,
}
