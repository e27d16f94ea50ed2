//! MergeReads: identical reads share one request to the cluster (`flights`), and may share it for a while (`cache`).

mod cache;
mod flights;

use crate::{Counter, Error, Kind, Next, Request, Response, Setup, StatusTable, Transform};
use cache::Cache;
use flights::{Flights, Group, Joined, Leader};
use serde::Deserialize;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

const DEFAULT_MAX_BYTES: usize = 32 << 20;
const OVERLOADED: i32 = 0x1001;

#[derive(Deserialize)]
pub(crate) struct Keys {
    tables: Option<Vec<TableName>>,
    #[serde(default)]
    cache_ms: u32,
    max_bytes: Option<NonZeroUsize>,
}

/// `keyspace.table`, or the name of a table in any keyspace.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct TableName {
    keyspace: Option<String>,
    table: String,
}

pub(crate) struct MergeReads {
    tables: Option<Vec<TableName>>,
    flights: Flights<Answer>,
    cache: Option<Arc<Cache>>,
    sent: Outcome,
    merged: Outcome,
    cached: Outcome,
    saved: Arc<StatusTable>,
}

struct Outcome {
    name: &'static str,
    counter: Counter,
}

/// A shared read's response, and the application under whose name it was sent.
struct Answer {
    response: Response,
    application: Option<String>,
}

impl Transform for MergeReads {
    type Config = Keys;
    const IS_GUARD: bool = false;
    const SHARES_RESPONSES: bool = true;

    fn new(Keys { tables, cache_ms, max_bytes }: Keys, setup: &mut Setup) -> Result<Self, Error> {
        if tables.as_ref().is_some_and(Vec::is_empty) {
            return Err("`tables` is empty; leave it out to merge the reads of every table".into());
        }
        let (lifetime, max_bytes) =
            (Duration::from_millis(cache_ms.into()), max_bytes.map_or(DEFAULT_MAX_BYTES, NonZeroUsize::get));
        let help = "Reads that MergeReads could merge, by how they were answered.";
        let [sent, merged, cached] = ["sent", "merged", "cached"].map(|name| {
            let labels = [("chain", setup.chain()), ("outcome", name)];
            Outcome { name, counter: Counter::new("shotover_merge_reads_total", help, &labels) }
        });
        Ok(Self {
            tables,
            flights: Flights::default(),
            cache: (cache_ms > 0).then(|| Cache::start(lifetime, max_bytes, setup)),
            sent,
            merged,
            cached,
            saved: setup.status_table("Reads saved", &["Keyspace", "Table", "How"]),
        })
    }

    fn wants(&self, request: &Request) -> bool {
        if request.may_write() {
            return self.cache.is_some();
        }
        let is_listed = |tables: &Vec<TableName>| tables.iter().any(|name| name.is_read_by(request));
        request.kind() == Kind::Select && self.tables.as_ref().is_none_or(is_listed)
    }

    fn reads_rows(&self) -> bool {
        false
    }

    /// The rarer paths are boxed, since the size of this future is much of what a lone read costs.
    async fn call(&self, request: Request, next: Next<'_>) -> Result<Response, Error> {
        let joined = match request.read_key() {
            Some(key) => match self.cache.as_ref().and_then(|cache| cache.get(&key)) {
                Some(response) => return Ok(self.reuse(&response, &request, &self.cached)),
                None => Some(self.flights.join(&key)),
            },
            None => None,
        };
        match joined {
            Some(Joined::Leader(leader)) if !leader.is_lone() || self.cache.is_some() => {
                return Box::pin(self.lead(leader, request, next)).await;
            }
            Some(Joined::Follower(group)) => return Box::pin(self.follow(group, request, next)).await,
            None if request.may_write() => return Box::pin(self.write(request, next)).await,
            Some(_) => self.sent.counter.increment(),
            None => {}
        }
        // A lone leader is in flight until `joined` is dropped.
        next.run(request).await
    }

    fn on_schema_change(&self) {
        self.cache.iter().for_each(|cache| cache.drop_all());
    }
}

impl MergeReads {
    async fn lead(&self, mut leader: Leader<'_, Answer>, request: Request, next: Next<'_>) -> Result<Response, Error> {
        let is_shared = leader.wait_to_send().await;
        let caching = match self.cache.as_ref().zip(request.read_key()) {
            Some((cache, key)) => Some(cache.begin_read(&key, &next.tokens(&request).await)),
            None => None,
        };
        self.sent.counter.increment();
        let response = next.run(if is_shared { request.for_sharing() } else { request.clone() }).await?;
        if let Some(caching) = caching.filter(|_| response.error().is_none()) {
            caching.store(&response);
        }
        if is_shared {
            leader.share(Answer { response: response.clone(), application: request.application().map(String::from) });
        }
        Ok(response)
    }

    async fn follow(&self, group: Arc<Group<Answer>>, request: Request, next: Next<'_>) -> Result<Response, Error> {
        if let Some(answer) = group.answer().await.filter(|answer| answer.holds_for(&request)) {
            group.wait_to_copy(answer.response.size()).await;
            return Ok(self.reuse(&answer.response, &request, &self.merged));
        }
        drop(group);
        self.sent.counter.increment();
        next.run(request).await
    }

    async fn write(&self, request: Request, next: Next<'_>) -> Result<Response, Error> {
        let targets = next.tokens(&request).await;
        let _write = self.cache.as_ref().map(|cache| cache.begin_write(&targets));
        drop(targets);
        next.run(request).await
    }

    fn reuse(&self, response: &Response, request: &Request, Outcome { name, counter }: &Outcome) -> Response {
        counter.increment();
        self.saved.count(&[&request.keyspace().unwrap_or_default(), &request.table().unwrap_or_default(), name]);
        response.clone()
    }
}

impl Answer {
    /// One application's being shed says nothing of another.
    fn holds_for(&self, request: &Request) -> bool {
        self.application.as_deref() == request.application()
            || self.response.error().is_none_or(|(code, _)| code != OVERLOADED)
    }
}

impl TableName {
    fn is_read_by(&self, request: &Request) -> bool {
        request.table().is_some_and(|table| table == self.table)
            && self.keyspace.as_deref().is_none_or(|keyspace| request.keyspace().as_deref() == Some(keyspace))
    }
}

impl TryFrom<String> for TableName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (keyspace, table) =
            text.split_once('.').map_or((None, &*text), |(keyspace, table)| (Some(keyspace), table));
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        if !keyspace.is_none_or(is_name) || !is_name(table) {
            return Err(format!("{text:?} is not the name of a table, like \"shop.products\""));
        }
        Ok(Self { keyspace: keyspace.map(String::from), table: table.into() })
    }
}
