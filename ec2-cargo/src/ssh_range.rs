//! The addresses that may reach an instance's SSH port.

use std::fmt;
use std::net::Ipv4Addr;
use std::process::Command;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

use crate::{process, terminal};

const ADDRESS_SERVICE: &str = "https://checkip.amazonaws.com";

#[derive(Clone, Copy)]
pub struct SshRange {
    network: Ipv4Addr,
    prefix: u8,
}

pub fn confirm_public_address() -> Result<SshRange> {
    let range =
        SshRange { network: public_address().context("cannot find your address; pass --allow-ssh-from")?, prefix: 32 };
    let answer = terminal::ask(&format!("Open the instance's SSH port to {range}, your public address? [y/N] "))?;
    let agreed = matches!(answer.unwrap_or_default().trim().to_lowercase().as_str(), "y" | "yes");
    ensure!(agreed, "nothing was rented; name a range with --allow-ssh-from");
    Ok(range)
}

fn public_address() -> Result<Ipv4Addr> {
    let reply = process::output(Command::new("curl").args(["-4fsS", "--max-time", "15", ADDRESS_SERVICE]))?;
    Ok(String::from_utf8_lossy(&reply).trim().parse()?)
}

impl FromStr for SshRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (network, prefix) = text.split_once('/').unwrap_or((text, "32"));
        let (Ok(network), Ok(prefix @ 0..=32)) = (network.parse::<Ipv4Addr>(), prefix.parse::<u8>()) else {
            return Err("expected an IPv4 address or range, such as 203.0.113.0/24".into());
        };
        if prefix == 0 {
            return Err("that is the whole internet; name your own network".into());
        }
        // AWS would round it down without a word, and so open more than a mistyped prefix meant to.
        let first = Ipv4Addr::from_bits(network.to_bits() & (u32::MAX << (32 - prefix)));
        if first != network {
            return Err(format!("write {network} for the one address, or {first}/{prefix} for its range"));
        }
        Ok(Self { network, prefix })
    }
}

impl fmt::Display for SshRange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.network, self.prefix)
    }
}
