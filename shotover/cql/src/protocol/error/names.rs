//! What operators call each error code.

use super::ErrorCode;

impl ErrorCode {
    /// Each code with its name. The last entry stands for every code that is not listed.
    pub const NAMES: [(i32, &str); 21] = [
        (0x0000, "server_error"),
        (0x000A, "protocol_error"),
        (0x0100, "bad_credentials"),
        (0x1000, "unavailable"),
        (0x1001, "overloaded"),
        (0x1002, "is_bootstrapping"),
        (0x1003, "truncate_error"),
        (0x1100, "write_timeout"),
        (0x1200, "read_timeout"),
        (0x1300, "read_failure"),
        (0x1400, "function_failure"),
        (0x1500, "write_failure"),
        (0x1600, "cdc_write_failure"),
        (0x1700, "cas_write_unknown"),
        (0x2000, "syntax_error"),
        (0x2100, "unauthorized"),
        (0x2200, "invalid"),
        (0x2300, "config_error"),
        (0x2400, "already_exists"),
        (0x2500, "unprepared"),
        (-1, "other"),
    ];

    /// The code's position in `NAMES`.
    #[cold]
    pub fn index(self) -> usize {
        Self::NAMES.iter().position(|(code, _)| *code == self.0).unwrap_or(Self::NAMES.len() - 1)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self.index()].1
    }
}
