//! `cargo ec2`: runs `./dev` on a rented machine, or on any machine that answers SSH.
//!
//! It drives the `aws`, `ssh` and `rsync` programs, which keeps the AWS SDK out of the workspace's builds.

mod aws;
mod cli;
mod interrupt;
mod process;
mod remote;
mod ssh_range;
mod terminal;

use std::process::ExitCode;

use anyhow::{Result, bail};

use aws::Rental;
use cli::{Action, Cli};
use interrupt::Interrupted;
use remote::{Checkout, Machine, Session};
use terminal::say;

/// As with `env` and `timeout`, so that scripts can tell our failure from that of the command.
const OWN_FAILURE: u8 = 125;

fn main() -> ExitCode {
    ExitCode::from(run(&Cli::from_arguments()).unwrap_or_else(|error| report(&error)))
}

fn run(cli: &Cli) -> Result<u8> {
    interrupt::watch()?;
    if let Action::Cleanup = cli.action {
        if cli.host.is_some() {
            bail!("cleanup removes what was rented from AWS, so it takes no --host");
        }
        return aws::cleanup(cli.instance.region.as_deref()).map(|()| 0);
    }

    process::require(if cli.host.is_some() { &["git", "ssh", "rsync"] } else { &["git", "ssh", "rsync", "aws"] })?;
    let checkout = Checkout::around_current_folder()?;
    if let Some(host) = &cli.host {
        return work(&cli.action, &Machine::own(host), &checkout);
    }

    let range = cli.instance.allow_ssh_from.map_or_else(ssh_range::confirm_public_address, Ok)?;
    let mut rental = Rental::new(cli.instance.region.as_deref())?;
    let outcome = rental.start(&cli.instance, range).and_then(|machine| work(&cli.action, &machine, &checkout));
    let code = outcome.unwrap_or_else(|error| report(&error));
    rental.end()?;
    Ok(code)
}

fn work(action: &Action, machine: &Machine, checkout: &Checkout) -> Result<u8> {
    let session = Session::prepare(machine, checkout)?;
    match action.dev_command() {
        Some(command) => session.run(&command),
        None => remote::prompt(&session),
    }
}

fn report(error: &anyhow::Error) -> u8 {
    say!("{error:#}");
    error.downcast_ref::<Interrupted>().map_or(OWN_FAILURE, Interrupted::exit_code)
}
