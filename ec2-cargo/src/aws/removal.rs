//! Removes instances and security groups. Disks and network interfaces go with their instance.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::client::{Aws, AwsError, PROPAGATION, list};
use super::{OWNER_TAG, RUN_TAG, keys};
use crate::interrupt::{self, Backoff};
use crate::terminal::say;

const TIMEOUT: Duration = Duration::from_secs(900);

/// The ids that a run was given. A search by tag may not show them yet.
pub struct Made {
    pub group: Option<String>,
    pub instance: Option<String>,
    /// By the wall clock, which keeps going while a laptop sleeps.
    pub at: SystemTime,
}

pub fn remove_run(aws: &Aws, run: &str, made: &Made) -> Result<()> {
    say!("removing what was rented");
    let mut removal = Removal::new(aws, |found| found == run);
    removal.groups.extend(made.group.clone());
    removal.visible_by = made.at + PROPAGATION;
    if let Some(instance) = &made.instance {
        removal.terminate_new(instance);
    }
    // A Ctrl-C pressed twice in haste must not cut the removal short. A later one gives up waiting.
    let _ = interrupt::check();
    removal.finish()
}

pub fn cleanup(region: Option<&str>) -> Result<()> {
    let aws = Aws::sign_in(region)?;
    let alive = keys::sweep()?;
    for run in &alive {
        say!("leaving {run}, which is still running on this computer");
    }
    Removal::new(&aws, |found| !alive.iter().any(|run| run == found)).finish()?;
    say!("no leftovers of \"{}\" remain in this region", aws.owner);
    Ok(())
}

struct Removal<'a, F> {
    aws: &'a Aws,
    selects_run: F,
    /// Known to exist, whatever a search says.
    groups: BTreeSet<String>,
    deleted_groups: BTreeSet<String>,
    /// Until then, "not found" may mean "not yet".
    visible_by: SystemTime,
}

impl<'a, F: Fn(&str) -> bool> Removal<'a, F> {
    fn new(aws: &'a Aws, selects_run: F) -> Self {
        Self {
            aws,
            selects_run,
            groups: BTreeSet::new(),
            deleted_groups: BTreeSet::new(),
            visible_by: SystemTime::UNIX_EPOCH,
        }
    }

    /// Stops the bill first. If this fails, `finish` tries again.
    fn terminate_new(&self, id: &str) {
        let backoff = Backoff::within(self.time_to_visible()).ignoring_signals();
        match self.aws.ec2_once_visible(
            "terminate-instances",
            &["--instance-ids", id],
            "InvalidInstanceID.NotFound",
            backoff,
        ) {
            Ok(_) => say!("terminating {id}"),
            Err(error) => say!("{error:#}"),
        }
    }

    fn finish(mut self) -> Result<()> {
        let outcome = self.repeat_until_gone();
        outcome.with_context(|| format!("something may be left behind; run `{}`", self.aws.cleanup_command()))
    }

    fn repeat_until_gone(&mut self) -> Result<()> {
        let mut backoff = Backoff::within(TIMEOUT);
        loop {
            match self.step() {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error) if error.is_transient() => say!("trying again after {error}"),
                Err(error) => return Err(error.into()),
            }
            ensure!(backoff.pause()?, "still not gone after {TIMEOUT:?}");
        }
    }

    /// True once nothing is left. A group cannot be deleted while an instance uses it, so an instance that
    /// the search does not show yet still keeps this going.
    fn step(&mut self) -> Result<bool, AwsError> {
        if !self.terminate_instances()? {
            return Ok(false);
        }
        let reply = self.search("describe-security-groups")?;
        let found = list(&reply, "SecurityGroups").iter().filter(|group| self.selects(group));
        let found: Vec<String> = found.filter_map(|group| group["GroupId"].as_str().map(String::from)).collect();
        self.groups.extend(found);
        for id in &self.groups - &self.deleted_groups {
            match self.aws.ec2("delete-security-group", &["--group-id", &id]) {
                Ok(_) => say!("deleted {id}"),
                Err(error) if error.is("InvalidGroup.NotFound") && self.time_to_visible().is_zero() => {}
                Err(error) if error.is("InvalidGroup.NotFound") || error.is("DependencyViolation") => continue,
                Err(error) => return Err(error),
            }
            self.deleted_groups.insert(id);
        }
        Ok(self.groups == self.deleted_groups)
    }

    /// True if all were terminated already.
    fn terminate_instances(&self) -> Result<bool, AwsError> {
        let reply = self.search("describe-instances")?;
        let instances = list(&reply, "Reservations").iter().flat_map(|reservation| list(reservation, "Instances"));
        let left: Vec<_> = instances.filter(|it| self.selects(it) && it["State"]["Name"] != "terminated").collect();
        // One call each, since a call that names several fails as a whole.
        for instance in left.iter().filter(|instance| instance["State"]["Name"] != "shutting-down") {
            let id = instance["InstanceId"].as_str().unwrap_or_default();
            match self.aws.ec2("terminate-instances", &["--instance-ids", id]) {
                Ok(_) => say!("terminating {id}"),
                Err(error) if error.is("InvalidInstanceID.NotFound") => {}
                Err(error) => return Err(error),
            }
        }
        Ok(left.is_empty())
    }

    fn search(&self, operation: &str) -> Result<Value, AwsError> {
        let filter = json!([{ "Name": format!("tag:{OWNER_TAG}"), "Values": [self.aws.owner] }]);
        self.aws.ec2(operation, &["--filters", &filter.to_string()])
    }

    fn selects(&self, resource: &Value) -> bool {
        let tag = |key: &str| list(resource, "Tags").iter().find(|tag| tag["Key"] == key)?["Value"].as_str();
        tag(OWNER_TAG) == Some(&self.aws.owner) && tag(RUN_TAG).is_some_and(&self.selects_run)
    }

    fn time_to_visible(&self) -> Duration {
        self.visible_by.duration_since(SystemTime::now()).unwrap_or_default()
    }
}
