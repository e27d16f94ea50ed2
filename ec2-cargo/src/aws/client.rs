//! Calls to the `aws` program, and their errors.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{env, fmt};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::interrupt::Backoff;
use crate::process;

/// For this long, AWS may deny that a resource it has just made exists.
pub const PROPAGATION: Duration = Duration::from_secs(300);

pub struct Aws {
    region: Option<String>,
    pub owner: String,
}

#[derive(Debug)]
pub struct AwsError {
    /// Absent if no reply came.
    code: Option<String>,
    message: String,
}

impl Aws {
    pub fn sign_in(region: Option<&str>) -> Result<Self> {
        let mut aws = Self { region: region.map(String::from), owner: String::new() };
        // This call alone stays in the foreground, where it can ask for an MFA code.
        let identity = process::output(&mut aws.command("sts", "get-caller-identity")).context("cannot sign in")?;
        aws.owner = owner(text(&serde_json::from_slice(&identity)?, "/Arn")?, &env::var("USER").unwrap_or_default());
        Ok(aws)
    }

    /// The CLI itself retries after throttling and lost connections.
    pub fn ec2(&self, operation: &str, arguments: &[&str]) -> Result<Value, AwsError> {
        let unanswered = |message| AwsError { code: None, message };
        // A process group of its own keeps Ctrl-C from losing us the id of what the call made.
        let output = self.command("ec2", operation).args(arguments).process_group(0).output();
        let output = output.map_err(|error| unanswered(format!("cannot run aws: {error}")))?;
        if !output.status.success() {
            return Err(AwsError::parse(&String::from_utf8_lossy(&output.stderr)));
        }
        match output.stdout.trim_ascii() {
            [] => Ok(Value::Null),
            json => {
                serde_json::from_slice(json).map_err(|error| unanswered(format!("{operation} gave no JSON: {error}")))
            }
        }
    }

    /// For a call that names a resource which may not be visible yet, and then fails with the code `unseen`.
    pub fn ec2_once_visible(
        &self,
        operation: &str,
        arguments: &[&str],
        unseen: &str,
        mut backoff: Backoff,
    ) -> Result<Value> {
        loop {
            match self.ec2(operation, arguments) {
                Err(error) if error.is(unseen) && backoff.pause()? => {}
                outcome => return Ok(outcome?),
            }
        }
    }

    pub fn cleanup_command(&self) -> String {
        let region = self.region.as_ref().map(|region| format!(" --region {region}"));
        format!("cargo ec2 cleanup{}", region.unwrap_or_default())
    }

    fn command(&self, service: &str, operation: &str) -> Command {
        let mut aws = Command::new("aws");
        aws.args([service, operation, "--output=json"])
            .args(self.region.iter().map(|region| format!("--region={region}")));
        aws.envs([
            ("AWS_PAGER", ""),
            ("AWS_CLI_AUTO_PROMPT", "off"),
            ("AWS_CLI_ERROR_FORMAT", "legacy"),
            ("AWS_RETRY_MODE", "standard"),
            ("AWS_MAX_ATTEMPTS", "6"),
        ]);
        aws
    }
}

pub fn text<'a>(reply: &'a Value, pointer: &str) -> Result<&'a str> {
    reply.pointer(pointer).and_then(Value::as_str).with_context(|| format!("the reply of AWS lacks {pointer}"))
}

pub fn list<'a>(reply: &'a Value, key: &str) -> &'a [Value] {
    reply[key].as_array().map_or(&[], Vec::as_slice)
}

/// The local user name tells apart people who share credentials.
fn owner(arn: &str, local_user: &str) -> String {
    // Unless a profile names its role session, the CLI invents a new name every hour.
    let principal = arn.split("/botocore-session-").next().unwrap_or(arn);
    // These are allowed in a tag, and none is a wildcard to a filter.
    let allowed = |c: char| c.is_alphanumeric() || " +-=._:/@".contains(c);
    format!("{local_user} as {principal}").chars().map(|c| if allowed(c) { c } else { '_' }).take(256).collect()
}

impl AwsError {
    fn parse(stderr: &str) -> Self {
        let code = stderr.split_once("An error occurred (").and_then(|(_, rest)| rest.split_once(')'));
        Self { code: code.map(|(code, _)| code.to_owned()), message: stderr.trim().to_owned() }
    }

    pub fn is(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
    }

    /// Whether the same call may yet succeed.
    pub fn is_transient(&self) -> bool {
        let passing = ["RequestLimitExceeded", "InternalError", "InternalFailure", "ServiceUnavailable", "Unavailable"];
        self.code.as_deref().is_none_or(|code| passing.contains(&code))
    }
}

impl fmt::Display for AwsError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "aws: {}", self.message)
    }
}

impl std::error::Error for AwsError {}

#[cfg(test)]
mod tests {
    use super::owner;

    #[test]
    fn an_owner_outlives_a_role_session_and_is_one_person() {
        let role = |session: &str, user| owner(&format!("arn:aws:sts::1:assumed-role/dev/{session}"), user);
        assert_eq!(role("botocore-session-1", "a"), role("botocore-session-2", "a"));
        assert_ne!(role("botocore-session-1", "a"), role("botocore-session-1", "b"));
        assert_ne!(role("a@example.com", "root"), role("b@example.com", "root"));
    }

    #[test]
    fn an_owner_holds_no_wildcard() {
        assert_eq!(owner("arn:aws:iam::1:user/x", "*?\\"), "___ as arn:aws:iam::1:user/x");
    }
}
