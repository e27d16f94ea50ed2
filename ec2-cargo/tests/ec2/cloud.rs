//! AWS, as played by moto. Each test has a region to itself.

use std::fs::File;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;
use test_helpers::janitor::Janitor;
use test_helpers::{loopback, tools};

use crate::sshd::Sshd;
use crate::world::{FIXTURES, World, until};

struct Moto {
    programs: PathBuf,
    port: u16,
    _janitor: Janitor,
}

static MOTO: LazyLock<Moto> = LazyLock::new(|| {
    let name = format!("moto-{:08x}", crc32fast::hash(include_bytes!("requirements.txt")));
    let programs = tools::cached(&name, |folder| {
        tools::announce("Installing moto and the aws CLI");
        tools::run(Command::new("python3").args(["-m", "venv"]).arg(folder));
        let mut pip = Command::new(folder.join("bin/pip"));
        tools::run(pip.args(["install", "--no-compile", "--requirement", &format!("{FIXTURES}/requirements.txt")]));
    })
    .join("bin");

    let (janitor, port) = (Janitor::new(), loopback::reserve_port());
    let log = janitor.folder().join("log");
    let mut server = Command::new(programs.join("moto_server"));
    server.args(["--host", "127.0.0.1", "--port", &port.to_string()]);
    server
        .env_clear()
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("MOTO_AMIS_PATH", format!("{FIXTURES}/images.json"));
    let mut server = janitor.spawn(server.stdout(Stdio::null()).stderr(File::create(&log).unwrap()));
    until("moto to listen", || {
        assert!(server.try_wait().unwrap().is_none(), "moto ended: {:?}", std::fs::read_to_string(&log));
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    Moto { programs, port, _janitor: janitor }
});

impl World {
    pub fn in_region(region: &str, dev: &str) -> Self {
        let mut world = Self::new(dev);
        world.variables = vec![
            ("REAL_AWS", MOTO.programs.join("aws").display().to_string()),
            ("MOTO_PORT", MOTO.port.to_string()),
            ("AWS_DEFAULT_REGION", region.into()),
            ("AWS_ACCESS_KEY_ID", "dummy".into()),
            ("AWS_SECRET_ACCESS_KEY", "dummy".into()),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
        ];
        world
    }

    pub fn ec2(&self, arguments: &[&str]) -> Value {
        let mut aws = self.command(&format!("{FIXTURES}/shims/aws"));
        serde_json::from_str(&tools::run(aws.arg("ec2").args(arguments))).unwrap()
    }

    /// What the next calls of `operation` meet: see `shims/aws`.
    pub fn faults(&self, operation: &str, faults: &[&str]) {
        self.write(&format!("faults/{operation}"), &(faults.join("\n") + "\n"));
    }

    pub fn instances(&self) -> Vec<Value> {
        serde_json::from_value(self.ec2(&["describe-instances", "--query=Reservations[].Instances[]"])).unwrap()
    }

    pub fn groups(&self) -> Vec<Value> {
        let made = self.ec2(&["describe-security-groups", "--query=SecurityGroups[?GroupName!='default']"]);
        serde_json::from_value(made).unwrap()
    }

    #[track_caller]
    pub fn assert_nothing_left(&self, instances_started: usize) {
        let states: Vec<_> = self.instances().iter().map(|instance| instance["State"]["Name"].clone()).collect();
        assert_eq!(states, vec!["terminated"; instances_started]);
        assert_eq!(self.groups(), [] as [Value; 0]);
        assert_eq!(self.path("it's home/.cache/shotover/ec2").read_dir().unwrap().count(), 0, "keys were left");
    }

    /// The instance's user data, as AWS holds it.
    pub fn cloud_config(&self, instance: &Value) -> Value {
        let id = instance["InstanceId"].as_str().unwrap();
        let reply = self.ec2(&["describe-instance-attribute", "--attribute=userData", "--instance-id", id]);
        self.write("user-data", reply["UserData"]["Value"].as_str().unwrap());
        let text = tools::run(Command::new("base64").arg("--decode").arg(self.path("user-data")));
        serde_json::from_str(text.strip_prefix("#cloud-config\n").unwrap()).unwrap()
    }

    /// Plays cloud-init's part: starts sshd with the keys of `config`.
    pub fn boot(&self, config: &Value, host_key: Option<&str>) -> Sshd {
        self.script("remote/bin/cloud-init", "");
        self.script("remote/bin/systemctl", "[[ $1 == is-active && -e ~/timer ]]");
        let host_key = host_key.or(config["ssh_keys"]["ed25519_private"].as_str()).unwrap();
        Sshd::start(self, host_key, config["ssh_authorized_keys"][0].as_str().unwrap())
    }

    /// Runs the `bootcmd` of `config`, `seconds` into the instance's life. Returns what it asked of systemd.
    pub fn run_bootcmd(&self, config: &Value, seconds: u32) -> String {
        self.script("boot/date", &format!("echo {}", 1_700_000_000 + seconds));
        for program in ["boot/systemd-run", "boot/systemctl"] {
            self.script(program, r#"echo "$*" > "$WORLD/remote/timer""#);
        }
        self.script("boot/cat", r#"echo "$(<"$1")""#);
        self.write("remote/timer", "");
        let words: Vec<String> = serde_json::from_value(config["bootcmd"][0].clone()).unwrap();
        let mut shell = self.command("/bin/sh");
        // The last word is the file that holds the deadline.
        shell.env("PATH", self.path("boot")).args(&words[1..words.len() - 1]).arg(self.path("deadline"));
        tools::run(&mut shell);
        self.read("remote/timer")
    }
}
