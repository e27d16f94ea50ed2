//! The drivers, and what each can speak.

use std::fmt;

use super::Compression;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Driver {
    Scylla,
    Cdrs,
    /// Version 1.
    Gocql,
    Gocql2,
    /// Version 4.
    Java,
    Java3,
    Python,
    Node,
    Acsylla,
    /// Connects only with the cargo feature `cassandra-cpp`.
    CassandraCpp,
}

impl Driver {
    /// One version of each driver that is built in. Only `./dev test --full` runs the others.
    pub const ALL: &[Self] = &[
        Self::Scylla,
        Self::Cdrs,
        Self::Gocql,
        Self::Java,
        Self::Python,
        Self::Node,
        Self::Acsylla,
        #[cfg(feature = "cassandra-cpp")]
        Self::CassandraCpp,
    ];

    pub fn protocol_versions(self) -> &'static [u8] {
        match self {
            Self::Scylla => &[4],
            Self::Gocql | Self::Node | Self::Acsylla | Self::CassandraCpp => &[3, 4],
            Self::Cdrs | Self::Gocql2 | Self::Java | Self::Java3 | Self::Python => &[3, 4, 5],
        }
    }

    pub fn compressions(self) -> &'static [Compression] {
        match self {
            Self::Node | Self::Acsylla | Self::CassandraCpp => &[],
            _ => &[Compression::Lz4, Compression::Snappy],
        }
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Scylla => "scylla",
            Self::Cdrs => "cdrs-tokio",
            Self::Gocql => "gocql",
            Self::Gocql2 => "gocql 2",
            Self::Java => "Java",
            Self::Java3 => "Java 3",
            Self::Python => "Python",
            Self::Node => "Node",
            Self::Acsylla => "acsylla",
            Self::CassandraCpp => "cassandra-cpp",
        })
    }
}
