//! QueryCounter: counts statements by their kind, in `shotover_query_count`.

use crate::{Counter, Error, Kind, Next, Request, Response, Setup, Transform};
use serde::Deserialize;
use std::sync::OnceLock;

const METRIC: &str = "shotover_query_count";
const HELP: &str = "Statements that passed a QueryCounter.";

/// The only values of the `query` label, whatever clients send.
#[rustfmt::skip]
const LABELS: [&str; 42] = [
    "SELECT", "INSERT", "UPDATE", "DELETE", "TRUNCATE", "USE", "DESCRIBE", "UNRECOGNIZED CQL",
    "CREATE KEYSPACE", "ALTER KEYSPACE", "DROP KEYSPACE", "CREATE TABLE", "ALTER TABLE", "DROP TABLE",
    "CREATE TYPE", "ALTER TYPE", "DROP TYPE", "CREATE INDEX", "DROP INDEX",
    "CREATE MATERIALIZED VIEW", "ALTER MATERIALIZED VIEW", "DROP MATERIALIZED VIEW",
    "CREATE FUNCTION", "DROP FUNCTION", "CREATE AGGREGATE", "DROP AGGREGATE", "CREATE TRIGGER", "DROP TRIGGER",
    "CREATE ROLE", "ALTER ROLE", "DROP ROLE", "CREATE USER", "ALTER USER", "DROP USER",
    "ADD IDENTITY", "DROP IDENTITY", "GRANT", "REVOKE", "LIST ROLES", "LIST USERS", "LIST PERMISSIONS", "LIST",
];

#[derive(Deserialize)]
pub(crate) struct Keys {
    counter_name: Option<String>,
}

pub(crate) struct QueryCounter {
    name: String,
    /// A counter for each of `LABELS`. A series appears when it is first counted.
    counters: [OnceLock<Counter>; LABELS.len()],
}

impl Transform for QueryCounter {
    type Config = Keys;
    const IS_GUARD: bool = false;

    fn new(keys: Keys, setup: &mut Setup) -> Result<Self, Error> {
        let name = keys.counter_name.or(setup.name().map(String::from)).ok_or("give it a name")?;
        Counter::new(METRIC, HELP, &[("name", &name)]);
        Ok(Self { name, counters: [const { OnceLock::new() }; LABELS.len()] })
    }

    /// Counts the request and declines it, which is cheaper than a call.
    fn wants(&self, request: &Request) -> bool {
        match request.kind() {
            _ if request.is_prepare() => {}
            Kind::Batch => self.count_batch(request),
            kind => self.count(kind, request),
        }
        false
    }

    async fn call(&self, request: Request, next: Next<'_>) -> Result<Response, Error> {
        next.run(request).await
    }
}

impl QueryCounter {
    fn count_batch(&self, batch: &Request) {
        batch.targets().for_each(|member| self.count(member.kind, batch));
    }

    fn count(&self, kind: Kind, request: &Request) {
        const UNRECOGNIZED: usize = 7;
        let index = match kind {
            Kind::Select => 0,
            Kind::Insert => 1,
            Kind::Update => 2,
            Kind::Delete => 3,
            Kind::Truncate => 4,
            Kind::Use => 5,
            Kind::Describe => 6,
            _ => label_by_words(request.text()).unwrap_or(UNRECOGNIZED),
        };
        let labels = || [("name", &*self.name), ("query", LABELS[index]), ("type", "cassandra")];
        self.counters[index].get_or_init(|| Counter::new(METRIC, HELP, &labels())).increment();
    }
}

#[cold]
fn label_by_words(text: &str) -> Option<usize> {
    let mut cursor = shotover_cql::text::Cursor::new(text);
    let words = std::iter::from_fn(|| Some(cursor.take_name()?.name(text).to_ascii_uppercase()));
    let words: Vec<_> = words.take(5).filter(|word| !["OR", "REPLACE", "CUSTOM", "ALL"].contains(&&**word)).collect();
    let opening = words.join(" ").replace("COLUMNFAMILY", "TABLE").replace("SCHEMA", "KEYSPACE") + " ";
    LABELS.iter().position(|label| opening.strip_prefix(label).is_some_and(|rest| rest.starts_with(' ')))
}
