//! The command line.

use super::logging::LogFormat;
use crate::net::Address;
use anyhow::{Context, Result};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use clap_complete::{Generator, Shell};
use std::net::SocketAddr;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

/// A token-aware, pooling proxy for Apache Cassandra.
///
/// Start it with --contact-point, or with a topology file and a config file.
#[derive(Debug, Parser)]
#[command(name = "shotover-proxy", version)]
pub(super) struct Cli {
    /// The file that lists the sources and their chains [default: config/topology.yaml]
    #[arg(short, long, value_name = "PATH", global = true, conflicts_with = "contact_points")]
    pub topology_file: Option<PathBuf>,

    /// The file for logging, metrics and memory limits [default: config/config.yaml, or none with --contact-point]
    #[arg(short, long, value_name = "PATH", global = true)]
    pub config_file: Option<PathBuf>,

    /// Where to serve metrics, health checks and the status page [default: observability_interface]
    #[arg(long, value_name = "IP:PORT")]
    pub admin: Option<SocketAddr>,

    /// How many worker threads to run [default: the number of cores]
    #[arg(long, value_name = "N")]
    pub core_threads: Option<NonZeroUsize>,

    /// The stack size of each worker thread
    #[arg(long, value_name = "BYTES", default_value_t = 2 << 20, value_parser = clap::value_parser!(u32).range(128 << 10..))]
    pub stack_size: u32,

    /// The format of the log, which goes to stdout
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t = LogFormat::Human)]
    pub log_format: LogFormat,

    /// Reload the configuration when its files change, as on SIGHUP
    #[arg(long)]
    pub watch: bool,

    /// The Unix socket for upgrades in place. If a running proxy listens on it, this one replaces that proxy
    #[arg(long, value_name = "PATH")]
    pub hotreload_socket: Option<PathBuf>,

    /// In an upgrade, how long the old process has to move its clients here and to close its TLS clients
    #[arg(long, value_name = "N", default_value_t = 60)]
    pub hotreload_gradual_shutdown_seconds: u64,

    /// On SIGTERM or SIGINT, how long to wait for drivers to move to the other proxies. 0 skips this step
    #[arg(long, value_name = "N", default_value_t = 10)]
    pub leave_seconds: u64,

    /// On SIGTERM or SIGINT, how long to go on serving first, until a load balancer has noticed [default:
    /// --leave-seconds if the proxy advertises an address that is not its own, or has proxy_protocol; else 0]
    #[arg(long, value_name = "N")]
    pub balancer_seconds: Option<u64>,

    /// Print the completion script for a shell, and exit
    #[arg(long, value_name = "SHELL", exclusive = true)]
    completions: Option<Shell>,

    #[command(flatten)]
    pub direct: Direct,

    #[command(subcommand)]
    pub command: Option<Command>,
}

impl Cli {
    /// Parses the command line. Exits after a mistake in it, `--help`, `--version` or `--completions`.
    pub fn parse_or_exit(version: &'static str) -> Self {
        let mut command = Self::command().version(version);
        let cli = Self::from_arg_matches(&command.get_matches_mut()).unwrap_or_else(|error| error.exit());
        if let Some(shell) = cli.completions {
            command.build();
            if let Err(error) = shell.try_generate(&command, &mut std::io::stdout()) {
                clap::Error::from(error).exit();
            }
            std::process::exit(0);
        }
        cli
    }
}

/// The flags that stand in for a topology file.
#[derive(Debug, Args)]
#[command(next_help_heading = "Without files")]
pub(super) struct Direct {
    /// A Cassandra node to discover the cluster from. Repeat the flag for more nodes
    #[arg(long = "contact-point", value_name = "HOST[:PORT]", global = true)]
    pub contact_points: Vec<Address>,

    /// Where to accept clients
    #[arg(
        long,
        value_name = "IP[:PORT]",
        default_value = "127.0.0.1:9042",
        global = true,
        requires = "contact_points"
    )]
    pub listen: Address,

    /// The address that drivers are given for this proxy [default: --listen]
    #[arg(long, value_name = "IP[:PORT]", global = true, requires = "contact_points")]
    pub advertise: Option<Address>,

    /// The data center to use [default: that of the first contact point, even if it is down]
    #[arg(long, value_name = "NAME", global = true, requires = "contact_points")]
    pub data_center: Option<String>,

    /// The rack to prefer [default: that of the first contact point]
    #[arg(long, value_name = "NAME", global = true, requires = "contact_points")]
    pub rack: Option<String>,

    /// A DNS name that leads to all the proxies, as a headless Service does [default port: that of --listen]
    #[arg(long, value_name = "NAME[:PORT]", global = true, requires = "contact_points")]
    pub siblings: Option<String>,

    /// YAML with the `username` and `password` for discovery [default: SHOTOVER_USERNAME and
    /// SHOTOVER_PASSWORD, else a client's login]
    #[arg(long, value_name = "PATH", global = true, requires = "contact_points")]
    pub credentials_file: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Validate the files or flags, and say what to fix
    Check(CheckArguments),
    /// Write the files for one proxy per rack, from the live cluster
    Init(InitArguments),
    /// Show a statement's token and replicas, and which node would get it, without running it
    Explain(ExplainArguments),
    /// Move the data from a Tee's old cluster to its new one, while applications run
    Migrate(MigrateArguments),
}

#[derive(Debug, Args)]
pub(super) struct CheckArguments {
    /// Also try each node, login and certificate, and compare shotover_nodes with the real racks
    #[arg(long)]
    pub connect: bool,
}

#[derive(Debug, Args)]
pub(super) struct InitArguments {
    /// The folder to write to. No file is overwritten
    #[arg(long, value_name = "PATH", default_value = "config")]
    pub out: PathBuf,

    /// Where a rack's proxy will run. Repeat it for each rack [default: beside the rack's first node, on port 19042]
    #[arg(long = "proxy", value_name = "[DC/]RACK=IP[:PORT]", value_parser = parse_placement)]
    pub proxies: Vec<(String, SocketAddr)>,

    /// Use TLS to the nodes, trusting this PEM file
    #[arg(long, value_name = "PATH", group = "tls")]
    pub tls_authority: Option<PathBuf>,

    /// Use TLS to the nodes, trusting this PKCS#12 file
    #[arg(long, value_name = "PATH", group = "tls")]
    pub tls_truststore: Option<PathBuf>,

    /// The file that holds the password of --tls-truststore
    #[arg(long, value_name = "PATH", requires = "tls_truststore")]
    pub tls_truststore_password_file: Option<PathBuf>,

    /// The name that every node's certificate has [default: a contact point's name, or the node's IP address]
    #[arg(long, value_name = "NAME", requires = "tls")]
    pub tls_server_name: Option<String>,

    /// The client certificate to present to the nodes
    #[arg(long, value_name = "PATH", requires_all = ["tls", "tls_key"])]
    pub tls_certificate: Option<PathBuf>,

    /// The private key of --tls-certificate
    #[arg(long, value_name = "PATH", requires = "tls_certificate")]
    pub tls_key: Option<PathBuf>,

    /// The PKCS#12 file of the client certificate to present to the nodes, and of its key
    #[arg(long, value_name = "PATH", requires = "tls", conflicts_with = "tls_certificate")]
    pub tls_keystore: Option<PathBuf>,

    /// The file that holds the password of --tls-keystore
    #[arg(long, value_name = "PATH", requires = "tls_keystore")]
    pub tls_keystore_password_file: Option<PathBuf>,
}

fn parse_placement(text: &str) -> Result<(String, SocketAddr)> {
    let (rack, address) = text.rsplit_once('=').context("it has no `=`")?;
    let address: Address = address.parse()?;
    let ip = address.host.parse().context("drivers are told an IP address, so a name will not do")?;
    Ok((rack.into(), SocketAddr::new(ip, address.port)))
}

#[derive(Debug, Args)]
pub(super) struct ExplainArguments {
    /// The CQL statement, with literal values in place of bind markers
    #[arg(value_name = "CQL")]
    pub statement: String,

    /// The keyspace to use if the statement names none
    #[arg(short, long, value_name = "NAME")]
    pub keyspace: Option<String>,

    /// The source in the topology file whose routing to explain [default: the first]
    #[arg(long, value_name = "NAME")]
    pub source: Option<String>,
}

#[derive(Debug, Args)]
pub(super) struct MigrateArguments {
    /// Only this keyspace. Repeat the flag for more [default: all but Cassandra's own]
    #[arg(long = "keyspace", value_name = "NAME", global = true)]
    pub keyspaces: Vec<String>,

    /// Only this table. Repeat the flag for more [default: all]
    #[arg(long = "table", value_name = "[KEYSPACE.]NAME", global = true)]
    pub tables: Vec<String>,

    /// The Tee's name, if the file has Tees between different clusters
    #[arg(long, value_name = "NAME", global = true)]
    pub tee: Option<String>,

    #[command(subcommand)]
    pub step: MigrateStep,
}

#[derive(Debug, Subcommand)]
pub(super) enum MigrateStep {
    /// Compare schemas and roles, print the CQL that is missing, and name what would make a copy unsafe
    Check {
        /// Run the missing CQL
        #[arg(long)]
        apply: bool,
    },
    /// Copy the existing data. It resumes where it stopped, and several can run at once
    Copy {
        /// The most rows that this process copies in a second [default: as many as the clusters take]
        #[arg(long, value_name = "ROWS")]
        rate: Option<NonZeroU32>,

        /// Forget the progress of earlier copies
        #[arg(long)]
        restart: bool,
    },
    /// Compare every row of both clusters, and exit with 0 only if they are equal
    Verify {
        /// Make the follower equal to the leader
        #[arg(long)]
        repair: bool,

        /// The most rows to compare in a second [default: as many as the clusters take]
        #[arg(long, value_name = "ROWS")]
        rate: Option<NonZeroU32>,
    },
    /// Make one cluster answer the clients of every proxy
    Switch {
        /// The Tee's own chain is the new cluster, and what follows the Tee the old one
        #[arg(value_enum)]
        to: Cluster,

        /// Switch at once, with no verify and no drain, as when the leader has died. Recent writes may be missing
        #[arg(long)]
        force: bool,
    },
    /// Show the phase, each proxy, and each table's progress and repairs
    Status,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(super) enum Cluster {
    New,
    Old,
}
