//! One instance and its security group, from the first call that makes them to their removal.

use std::fs;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::client::{Aws, PROPAGATION, text};
use super::image::{self, Image};
use super::keys::Keys;
use super::removal::{self, Made};
use super::{OWNER_TAG, RUN_TAG, user_data};
use crate::cli::InstanceOptions;
use crate::interrupt::{self, Backoff, Interrupted};
use crate::process;
use crate::remote::Machine;
use crate::ssh_range::SshRange;
use crate::terminal::say;

const BOOT: Duration = Duration::from_secs(600);
const GROUP_UNSEEN: &str = "InvalidGroup.NotFound";

pub struct Rental {
    aws: Aws,
    run: String,
    keys: Keys,
    /// Set before the first call that makes something, since a call that seems to fail may have worked.
    made: Option<Made>,
}

impl Rental {
    pub fn new(region: Option<&str>) -> Result<Self> {
        let run = format!("ec2-cargo-{:016x}", fastrand::u64(..));
        Ok(Self { aws: Aws::sign_in(region)?, keys: Keys::generate(&run)?, run, made: None })
    }

    pub fn start(&mut self, options: &InstanceOptions, range: SshRange) -> Result<Machine> {
        let image = image::newest(&self.aws, &options.instance_type)?;
        let vpc = options.subnet.as_deref().map(|subnet| self.vpc_of(subnet)).transpose()?;

        interrupt::check()?;
        self.made = Some(Made { group: None, instance: None, at: SystemTime::now() });
        let group = self.create_group(vpc.as_deref())?;
        self.made = Some(Made { group: Some(group.clone()), instance: None, at: SystemTime::now() });
        self.open_ssh(&group, range)?;

        interrupt::check()?;
        let instance = self.launch(options, &image, &group)?;
        self.made = Some(Made { group: Some(group), instance: Some(instance.clone()), at: SystemTime::now() });
        say!("started {instance} ({}); it terminates itself in {} minutes", options.instance_type, options.lifetime);

        interrupt::check()?;
        let address = self.address_of(&instance)?;
        say!("waiting for SSH at {address}, which is open to {range}");
        let machine = self.keys.machine_at(&address)?;
        wait_for_ssh(&machine)?;
        say!("waiting for Docker and Rust to be installed");
        process::succeed(&mut machine.script(include_str!("booted.sh"), &[])?).context("the first boot failed")?;
        Ok(machine)
    }

    pub fn end(&mut self) -> Result<()> {
        self.made.take().map_or(Ok(()), |made| removal::remove_run(&self.aws, &self.run, &made))
    }

    fn vpc_of(&self, subnet: &str) -> Result<String> {
        let subnets = self.aws.ec2("describe-subnets", &[&format!("--subnet-ids={subnet}")])?;
        Ok(text(&subnets, "/Subnets/0/VpcId")?.to_owned())
    }

    fn create_group(&self, vpc: Option<&str>) -> Result<String> {
        let tags = self.tags(&["security-group"]);
        let mut arguments =
            vec!["--group-name", &self.run, "--description", "SSH for cargo ec2", "--tag-specifications", &tags];
        arguments.extend(vpc.into_iter().flat_map(|vpc| ["--vpc-id", vpc]));
        match self.aws.ec2("create-security-group", &arguments) {
            Err(error) if error.is("VPCIdNotSpecified") => bail!("this region has no default VPC; pass --subnet"),
            group => Ok(text(&group?, "/GroupId")?.to_owned()),
        }
    }

    fn open_ssh(&self, group: &str, range: SshRange) -> Result<()> {
        let rule = json!([{ "IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{ "CidrIp": range.to_string() }] }]);
        let arguments = ["--group-id", group, "--ip-permissions", &rule.to_string()];
        self.aws.ec2_once_visible(
            "authorize-security-group-ingress",
            &arguments,
            GROUP_UNSEEN,
            Backoff::within(PROPAGATION),
        )?;
        Ok(())
    }

    fn launch(&self, options: &InstanceOptions, image: &Image, group: &str) -> Result<String> {
        // A file keeps the host key out of the process list.
        let user_data = self.keys.folder.join("user-data");
        fs::write(&user_data, user_data::cloud_config(&self.keys, options.lifetime)?)?;
        let disk =
            json!({ "VolumeSize": options.disk, "VolumeType": "gp3", "Encrypted": true, "DeleteOnTermination": true });
        let network = match &options.subnet {
            // AWS then picks a zone that has the instance type.
            None => format!("--security-group-ids={group}"),
            Some(subnet) => {
                let interface = json!({
                    "DeviceIndex": 0, "SubnetId": subnet, "Groups": [group],
                    "AssociatePublicIpAddress": true, "DeleteOnTermination": true,
                });
                format!("--network-interfaces=[{interface}]")
            }
        };
        // The CLI adds a client token, so its own retries cannot start a second instance.
        let arguments = [
            &format!("--image-id={}", image.id),
            &format!("--instance-type={}", options.instance_type),
            &format!("--block-device-mappings={}", json!([{ "DeviceName": image.root_device, "Ebs": disk }])),
            &format!("--tag-specifications={}", self.tags(&["instance", "volume", "network-interface"])),
            &format!("--user-data=file://{}", user_data.display()),
            "--instance-initiated-shutdown-behavior=terminate",
            "--metadata-options=HttpTokens=required,HttpPutResponseHopLimit=1",
            &network,
        ];
        let reply =
            self.aws.ec2_once_visible("run-instances", &arguments, GROUP_UNSEEN, Backoff::within(PROPAGATION))?;
        Ok(text(&reply, "/Instances/0/InstanceId")?.to_owned())
    }

    fn address_of(&self, id: &str) -> Result<String> {
        let mut backoff = Backoff::within(BOOT);
        loop {
            let reply = match self.aws.ec2("describe-instances", &["--instance-ids", id]) {
                Err(error) if error.is("InvalidInstanceID.NotFound") => Value::Null,
                reply => reply?,
            };
            let instance = &reply["Reservations"][0]["Instances"][0];
            match (instance["State"]["Name"].as_str(), instance["PublicIpAddress"].as_str()) {
                (Some("running"), Some(address)) => return Ok(address.to_owned()),
                (Some("running"), None) => bail!("{id} has no public address; name a public subnet with --subnet"),
                (Some("pending") | None, _) if backoff.pause()? => {}
                (Some("pending") | None, _) => bail!("{id} did not start within {BOOT:?}"),
                (Some(state), _) => {
                    bail!("{id} is {state}: {}", text(instance, "/StateReason/Message").unwrap_or("no reason given"))
                }
            }
        }
    }

    /// Tags go into the call that makes a resource, so that none ever exists without them.
    fn tags(&self, resource_types: &[&str]) -> String {
        let tags = [("Name", &self.run), (RUN_TAG, &self.run), (OWNER_TAG, &self.aws.owner)];
        let tags = tags.map(|(key, value)| json!({ "Key": key, "Value": value }));
        Value::from_iter(resource_types.iter().map(|kind| json!({ "ResourceType": kind, "Tags": tags }))).to_string()
    }
}

impl Drop for Rental {
    fn drop(&mut self) {
        if let Err(error) = self.end() {
            say!("{error:#}");
        }
    }
}

/// Every failure is retried: until cloud-init has run, sshd may hold other keys.
fn wait_for_ssh(machine: &Machine) -> Result<()> {
    let mut backoff = Backoff::within(BOOT);
    let mut shown = String::new();
    loop {
        let failure = match process::output(&mut machine.script("true", &[])?) {
            Ok(_) => return Ok(()),
            Err(error) if error.is::<Interrupted>() => return Err(error),
            Err(error) => error.to_string().lines().last().unwrap_or_default().to_owned(),
        };
        if failure != shown {
            say!("not yet: {failure}");
            shown = failure;
        }
        if !backoff.pause()? {
            bail!("no SSH connection within {BOOT:?}; does --allow-ssh-from cover your address?");
        }
    }
}
