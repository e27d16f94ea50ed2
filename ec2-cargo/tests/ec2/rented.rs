//! The half that needs AWS: whatever happens, nothing is left behind.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::sshd::generate_key;
use crate::world::World;

const RANGE: &str = "--allow-ssh-from=198.51.100.0/24";
const WAITING: &str = "waiting for SSH";

#[test]
fn a_run_rents_what_was_asked_for_and_removes_it() {
    let world = World::in_region("us-east-2", r#"echo "ran $*"; exit 3"#);
    // Eventual consistency, at each place where AWS documents it.
    world.faults("authorize-security-group-ingress", &["InvalidGroup.NotFound"]);
    world.faults("run-instances", &["InvalidGroup.NotFound"]);
    let pending = r#"reply {"Reservations": [{"Instances": [{"State": {"Name": "pending"}}]}]}"#;
    world.faults("describe-instances", &["InvalidInstanceID.NotFound", "reply {}", pending]);
    world.faults("terminate-instances", &["InvalidInstanceID.NotFound"]);
    world.faults("delete-security-group", &["DependencyViolation"]);
    let mut run = world.start(&["test", "--instance-type=c6g.large", "--disk=42", "--lifetime=30", "--full"]);
    run.type_line("y");
    run.wait_for(WAITING);

    let (instance, group) = (&world.instances()[0], &world.groups()[0]);
    let volume = &world.ec2(&["describe-volumes"])["Volumes"][0];
    assert_eq!([&instance["InstanceType"], &instance["ImageId"]], ["c6g.large", "ami-00000003"]);
    assert_eq!(instance["SecurityGroups"][0]["GroupId"], group["GroupId"]);
    assert_eq!(volume["Size"], 42);
    for resource in [instance, group, volume] {
        assert!(tag(resource, "ec2-cargo:owner").starts_with("developer as arn:aws:"), "{resource}");
        assert_eq!(tag(resource, "ec2-cargo:run"), group["GroupName"]);
    }
    let [rule] = &group["IpPermissions"].as_array().unwrap()[..] else { panic!("not one rule: {group}") };
    assert_eq!(
        json!([rule["FromPort"], rule["ToPort"], rule["IpRanges"]]),
        json!([22, 22, [{"CidrIp": "203.0.113.7/32"}]])
    );

    let id = instance["InstanceId"].as_str().unwrap();
    let shutdown = world.ec2(&[
        "describe-instance-attribute",
        "--attribute=instanceInitiatedShutdownBehavior",
        "--instance-id",
        id,
    ]);
    assert_eq!(shutdown["InstanceInitiatedShutdownBehavior"]["Value"], "terminate");
    let config = world.cloud_config(instance);
    assert_eq!(world.run_bootcmd(&config, 0), world.run_bootcmd(&config, 600), "a reboot moved the deadline");
    for too_late in [1790, 5000] {
        assert_eq!(world.run_bootcmd(&config, too_late), "poweroff --force\n");
    }
    let timer = world.run_bootcmd(&config, 600);
    assert!(timer.contains("--on-calendar=@1700001800 systemctl poweroff"), "{timer}");

    let _sshd = world.boot(&config, None);
    run.ends_with(3, "deleted sg-");
    assert_eq!(run.stdout(), "ran test --full\n");
    assert!(world.read("ssh.log").contains(instance["PublicIpAddress"].as_str().unwrap()));
    world.assert_nothing_left(1);
    assert_eq!(world.ec2(&["describe-volumes"])["Volumes"], json!([]));
}

#[test]
#[ignore = "each call of the AWS CLI takes most of a second; run by ./dev test --full"]
fn a_machine_with_another_host_key_or_no_timer_is_not_used() {
    let world = World::in_region("us-west-2", "");
    let subnet = world.ec2(&["describe-subnets"])["Subnets"][1]["SubnetId"].clone();
    let mut run = world.start(&["test", RANGE, "--subnet", subnet.as_str().unwrap()]);
    run.wait_for(WAITING);
    let instance = &world.instances()[0];
    assert_eq!(instance["SubnetId"], subnet);
    assert_eq!(instance["ImageId"], "ami-00000002", "the newest of Canonical's, not a stranger's newer one");
    let config = world.cloud_config(instance);

    let stranger = world.boot(&config, Some(&generate_key(&world, "other").private));
    run.wait_for("Host key verification failed");
    assert!(!world.read("sshd/log").contains("Accepted"));
    drop(stranger);

    let _sshd = world.boot(&config, None);
    run.ends_with(125, "The timer that terminates this instance is not running");
    assert!(!world.path("remote/ec2-cargo").exists());
    world.assert_nothing_left(1);
}

#[test]
fn ctrl_c_during_the_launch_removes_the_instance() {
    let world = World::in_region("eu-west-1", "");
    world.faults("run-instances", &["hold-reply"]);
    world.faults("terminate-instances", &["hold-reply"]);
    let mut run = world.start(&["bench", RANGE]);
    run.wait_until("the launch", |_| world.path("held").exists());
    run.signal(Signal::INT);
    fs::remove_file(world.path("held")).unwrap();
    run.wait_until("the termination", |_| world.path("held").exists());
    run.signal(Signal::INT);
    fs::remove_file(world.path("held")).unwrap();
    run.ends_with(130, "deleted sg-");
    world.assert_nothing_left(1);
}

#[test]
#[ignore = "each call of the AWS CLI takes most of a second; run by ./dev test --full"]
fn an_instance_whose_id_never_arrived_is_found_and_removed() {
    let world = World::in_region("eu-west-2", "");
    world.faults("run-instances", &["lose-reply"]);
    // At first only its hold on the group gives it away.
    world.faults("describe-instances", &["RequestLimitExceeded", "reply {}"]);
    world.faults("describe-security-groups", &["reply {}"]);
    world.faults("delete-security-group", &["DependencyViolation"]);
    world.start(&["test", RANGE]).ends_with(125, "Read timeout");
    world.assert_nothing_left(1);
}

#[test]
#[ignore = "each call of the AWS CLI takes most of a second; run by ./dev test --full"]
fn a_failed_removal_is_reported_and_cleanup_takes_only_our_leftovers() {
    let mut world = World::in_region("eu-central-1", "");
    let mut live = world.start(&["shell", RANGE]);
    let mut left = world.start(&["shell", RANGE, "--region=eu-central-1"]);
    world.variables.push(("USER", "colleague".into()));
    let mut colleagues = world.start(&["shell", RANGE]);
    world.variables.pop();
    let untagged = world.ec2(&["run-instances", "--image-id=ami-00000001"])["Instances"][0]["InstanceId"].clone();
    for run in [&mut live, &mut left, &mut colleagues] {
        run.wait_for(WAITING);
    }
    let [live_id, colleagues_id] =
        [&live, &colleagues].map(|run| run.stderr().split(' ').find(|word| word.starts_with("i-")).unwrap().to_owned());
    drop(colleagues);

    world.faults("terminate-instances", &["RequestExpired"]);
    world.faults("describe-instances", &["RequestExpired"]);
    left.signal(Signal::HUP);
    left.ends_with(125, "run `cargo ec2 cleanup --region eu-central-1`");

    world.start(&["cleanup"]).ends_with(0, "still running on this computer");
    let instances = world.instances();
    let running = instances.iter().filter(|instance| instance["State"]["Name"] == "running");
    let mut running: Vec<_> = running.map(|instance| instance["InstanceId"].as_str().unwrap()).collect();
    let mut expected = [&live_id, &colleagues_id, untagged.as_str().unwrap()];
    running.sort_unstable();
    expected.sort_unstable();
    assert_eq!(running, expected);
    assert_eq!(world.groups().len(), 2);
    assert_eq!(
        world.path("it's home/.cache/shotover/ec2").read_dir().unwrap().count(),
        1,
        "only the live run has keys"
    );
}

fn tag<'a>(resource: &'a Value, key: &str) -> &'a str {
    let mut tags = resource["Tags"].as_array().into_iter().flatten();
    tags.find(|tag| tag["Key"] == key).and_then(|tag| tag["Value"].as_str()).unwrap_or_default()
}
