//! The remote machine: a real sshd whose home folder is the world's `remote`.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Child, Command};

use test_helpers::tools;

use crate::world::{World, program_path, until};

/// All that the remote machine has, so that no test can install a package or power this computer off.
const PROGRAMS: [&str; 11] = ["bash", "cat", "date", "env", "find", "ln", "mkdir", "rsync", "sleep", "sort", "stat"];

pub struct Sshd(Child);

impl Sshd {
    pub fn start(world: &World, host_key: &str, authorized_key: &str) -> Self {
        world.write("sshd/host", host_key);
        fs::set_permissions(world.path("sshd/host"), fs::Permissions::from_mode(0o600)).unwrap();
        world.write("sshd/authorized", authorized_key);
        world.script("remote/bin/cargo", "");
        for program in PROGRAMS {
            let _ = symlink(program_path(program), world.path("remote/bin").join(program));
        }
        let root = world.janitor.folder().display();
        let session = format!(
            r#"cd {root}/remote && exec env -i HOME="$PWD" SHELL=bash PATH="$PWD/bin" bash --norc -c "$SSH_ORIGINAL_COMMAND""#
        );
        let settings = [
            &format!("ListenAddress 127.0.0.1:{}", world.sshd_port),
            &format!("HostKey {root}/sshd/host"),
            &format!("AuthorizedKeysFile {root}/sshd/authorized"),
            &format!("SetEnv HOME={root}/remote"),
            &format!("ForceCommand {session}"),
            "AuthenticationMethods publickey",
            "DisableForwarding yes",
            "PermitUserRC no",
            "PidFile none",
            "StrictModes no\n",
        ];
        world.write("sshd/config", &settings.join("\n"));
        if rustix::process::geteuid().is_root() {
            // Only as root does sshd need this, and its service is what usually makes it.
            fs::create_dir_all("/run/sshd").unwrap();
        }
        let mut sshd = Command::new(program_path("sshd"));
        sshd.args(["-D", "-f"]).arg(world.path("sshd/config")).arg("-E").arg(world.path("sshd/log"));
        let mut sshd = Self(world.janitor.spawn(&mut sshd));
        until("sshd to listen", || {
            assert!(sshd.0.try_wait().unwrap().is_none(), "sshd ended: {}", world.read("sshd/log"));
            TcpStream::connect(("127.0.0.1", world.sshd_port)).is_ok()
        });
        sshd
    }

    /// A machine that the user's own SSH configuration can reach.
    pub fn known_to_user(world: &World) -> Self {
        let [host, client] = ["host", "client"].map(|name| generate_key(world, name));
        world.write("known_hosts", &format!("mine {}", host.public));
        let root = world.janitor.folder().display();
        let settings =
            format!("HostKeyAlias mine\nUserKnownHostsFile {root}/known_hosts\nIdentityFile {root}/client\n");
        world.write("ssh_config", &(settings + "IdentitiesOnly yes\nBatchMode yes\n"));
        Self::start(world, &host.private, &client.public)
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Key {
    pub private: String,
    pub public: String,
}

pub fn generate_key(world: &World, name: &str) -> Key {
    tools::run(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(world.path(name)));
    Key { private: world.read(name), public: world.read(&format!("{name}.pub")) }
}
