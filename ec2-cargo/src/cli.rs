//! The command line.

use std::env;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, Subcommand, value_parser};

use crate::ssh_range::SshRange;

/// Runs ./dev on a rented EC2 instance, or on a machine of your own.
#[derive(Parser)]
#[command(name = "cargo ec2", bin_name = "cargo ec2")]
pub struct Cli {
    #[command(subcommand)]
    pub action: Action,

    /// Use this machine, and rent nothing. Ports and keys come from your SSH configuration
    #[arg(long, global = true, value_name = "USER@HOST", value_parser = destination)]
    pub host: Option<String>,

    #[command(flatten, next_help_heading = "AWS")]
    pub instance: InstanceOptions,
}

#[derive(Subcommand)]
pub enum Action {
    /// Run ./dev test there
    Test(Forwarded),
    /// Run ./dev bench there
    Bench(Forwarded),
    /// Keep the machine, and run commands on it from a prompt
    Shell,
    /// Remove what your earlier runs left in a region
    Cleanup,
}

#[derive(Args)]
pub struct Forwarded {
    /// Passed to ./dev as they are
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

#[derive(Args)]
pub struct InstanceOptions {
    /// x86-64 or Arm
    #[arg(long, global = true, conflicts_with = "host", value_name = "TYPE", default_value = "m7i.4xlarge")]
    pub instance_type: String,

    /// [default: that of the aws CLI]
    #[arg(long, global = true, conflicts_with = "host")]
    pub region: Option<String>,

    /// Size of the disk
    #[arg(long, global = true, conflicts_with = "host", value_name = "GIB", default_value_t = 100, value_parser = value_parser!(u16).range(8..=16384))]
    pub disk: u16,

    /// The instance terminates itself this long after it boots, whatever it is doing
    #[arg(long, global = true, conflicts_with = "host", value_name = "MINUTES", default_value_t = 120, value_parser = value_parser!(u32).range(10..=10080))]
    pub lifetime: u32,

    /// The IPv4 address or range that may reach SSH [default: your public address, once you confirm it]
    #[arg(long, global = true, conflicts_with = "host", value_name = "CIDR")]
    pub allow_ssh_from: Option<SshRange>,

    /// A public subnet [default: one of the default VPC]
    #[arg(long, global = true, conflicts_with = "host", value_name = "ID")]
    pub subnet: Option<String>,
}

impl Cli {
    pub fn from_arguments() -> Self {
        let cli = Self::parse();
        // Otherwise `test --full --host mine` would rent an instance, and pass `--host mine` to ./dev.
        if !env::args_os().any(|argument| argument == "--")
            && let Some(flag) = cli.action.dev_command().into_iter().flatten().find(|word| is_own_flag(word))
        {
            let message = format!("put {flag} before the arguments for ./dev, or put those after --");
            Self::command().error(ErrorKind::ArgumentConflict, message).exit();
        }
        cli
    }
}

impl Action {
    pub fn dev_command(&self) -> Option<Vec<String>> {
        let (verb, forwarded) = match self {
            Self::Test(forwarded) => ("test", forwarded),
            Self::Bench(forwarded) => ("bench", forwarded),
            Self::Shell | Self::Cleanup => return None,
        };
        Some(["./dev", verb].map(String::from).into_iter().chain(forwarded.arguments.iter().cloned()).collect())
    }
}

fn is_own_flag(word: &str) -> bool {
    let name = word.strip_prefix("--").and_then(|flag| flag.split('=').next());
    name.is_some() && Cli::command().get_arguments().any(|argument| argument.get_long() == name)
}

/// Refuses what ssh would take for an option, or rsync for a path.
fn destination(text: &str) -> Result<String, &'static str> {
    let plain = |part: &str| {
        !part.is_empty() && !part.starts_with('-') && part.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
    };
    if text.split('@').all(plain) {
        Ok(text.to_owned())
    } else {
        Err("expected USER@HOST; for a port or an IPv6 address, name a Host of ~/.ssh/config")
    }
}
