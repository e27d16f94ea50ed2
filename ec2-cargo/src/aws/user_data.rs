//! What cloud-init does when the instance boots.

use anyhow::Result;
use serde_json::json;

use super::keys::Keys;

const DEADLINE_FILE: &str = "/var/lib/ec2-cargo-deadline";

pub fn cloud_config(keys: &Keys, lifetime_minutes: u32) -> Result<String> {
    let seconds = (lifetime_minutes * 60).to_string();
    let config = json!({
        // This runs first, and at every boot.
        "bootcmd": [["sh", "-c", include_str!("deadline.sh"), "deadline", seconds, DEADLINE_FILE]],
        "ssh_keys": { "ed25519_private": keys.read("host")?, "ed25519_public": keys.read("host.pub")? },
        "ssh_authorized_keys": [keys.read("client.pub")?.trim()],
        // Ubuntu's own updates hold the package lock for a while after the first boot.
        "write_files": [{ "path": "/etc/apt/apt.conf.d/90ec2-cargo", "content": "DPkg::Lock::Timeout \"600\";\n" }],
        "package_update": true,
        "packages": ["docker.io", "docker-compose-v2", "npm", "rsync", "rustup"],
        // Ubuntu 24.04's Node.js is older than the driver tests need.
        "runcmd": [["usermod", "--append", "--groups", "docker", "ubuntu"], ["npm", "install", "--global", "node@22"]],
    });
    // JSON is YAML.
    Ok(format!("#cloud-config\n{config:#}\n"))
}
