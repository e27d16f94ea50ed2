//! Reads the proxy's JSON log.

use serde_json::Value;
use std::fmt;

/// The level given to output that is no log record, such as a panic or a usage text.
const NOT_A_RECORD: &str = "OUTPUT";

#[derive(Clone, Debug)]
pub struct LogLine {
    pub level: String,
    pub message: String,
    /// Of a JSON record, with the message among them.
    pub fields: Value,
}

impl LogLine {
    fn parse(line: &str) -> Self {
        let record: Value = serde_json::from_str(line).unwrap_or_default();
        let (level, message) =
            record["level"].as_str().zip(record["fields"]["message"].as_str()).unwrap_or((NOT_A_RECORD, line));
        Self { level: level.to_owned(), message: message.to_owned(), fields: record["fields"].clone() }
    }

    pub fn is_complaint(&self) -> bool {
        !matches!(self.level.as_str(), "INFO" | "DEBUG" | "TRACE")
    }
}

impl fmt::Display for LogLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:5} {}", self.level, self.message)
    }
}

/// A last line that is still being written is left out.
pub(super) fn parse(output: &str) -> Vec<LogLine> {
    let whole_lines = output.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    whole_lines.map(LogLine::parse).collect()
}

/// Panics at a warning or an error that contains none of the `allowed` texts. A panic is never allowed.
pub fn assert_no_complaints(mut lines: Vec<LogLine>, allowed: &[String]) {
    lines.retain(|line| {
        let is_allowed = allowed.iter().any(|text| line.message.contains(text));
        line.is_complaint() && (!is_allowed || line.message.contains("panicked"))
    });
    assert!(lines.is_empty(), "unexpected lines in the proxy's log:\n{}", tail(&lines));
}

/// The end of a log, for a failure message.
pub(super) fn tail(lines: &[LogLine]) -> String {
    lines[lines.len().saturating_sub(60)..].iter().map(|line| format!("  {line}\n")).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn warnings_and_stray_output_are_complaints() {
        let output = concat!(
            "{\"level\":\"INFO\",\"fields\":{\"message\":\"fine\"}}\n",
            "{\"level\":\"WARN\",\"fields\":{\"message\":\"node is down\"}}\n",
            "thread 'main' panicked\n",
            "{\"level\":\"IN",
        );
        let lines = super::parse(output).into_iter();
        let complaints: Vec<_> = lines.filter(|line| line.is_complaint()).map(|line| line.message).collect();
        assert_eq!(complaints, ["node is down", "thread 'main' panicked"]);
    }
}
