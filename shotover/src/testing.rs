//! Tests a transform without a cluster, a socket or a particular async runtime.
//!
//! ```
//! use shotover::testing::{Client, Kit};
//! # use shotover::{Error, Next, Request, Response, Setup, Transform};
//! # #[derive(serde::Deserialize)]
//! # struct ReadOnly { keyspace: String }
//! # impl Transform for ReadOnly {
//! #     type Config = Self;
//! #     fn new(config: Self, _: &mut Setup) -> Result<Self, Error> { Ok(config) }
//! #     async fn call(&self, request: Request, next: Next<'_>) -> Result<Response, Error> {
//! #         if request.may_write() && request.keyspace().as_deref() == Some(&self.keyspace) {
//! #             return Ok(Response::unauthorized("this keyspace is read-only"));
//! #         }
//! #         next.run(request).await
//! #     }
//! # }
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Error> {
//! let kit = Kit::new::<ReadOnly>("keyspace: shop")?;
//! let client = Client::default().in_keyspace("shop");
//!
//! let response = kit.send(client.execute("DELETE FROM items WHERE id = ?", [7.into()])).await;
//! assert_eq!(response.error(), Some((0x2100, "this keyspace is read-only")));
//! assert!(kit.take_forwarded().is_empty());
//! # Ok(())
//! # }
//! ```

use crate::chain::{ChainFactory, ChainTail, NoSink};
use crate::message::{self, Call, Login, Notice, Recipient, Session, SessionIdentity, Sink, Undiscovered, WorkerSinks};
use crate::prepared::{Definition, Prepared, PreparedRef};
use crate::yaml::Document;
use crate::{Draft, DraftStatement, Error, Request, Response, Setup, Transform, Value};
use futures_util::future::LocalBoxFuture;
use shotover_cql::protocol::envelope::{Header, Opcode, Version};
use shotover_cql::protocol::handshake::Greeting;
use shotover_cql::protocol::reply::Reply;
use shotover_cql::protocol::request::query_body;
use std::cell::RefCell;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use tokio::sync::broadcast;
use tokio::time::Instant;

/// One transform, in front of a stand-in for Cassandra that records what reaches it.
///
/// Failures and panics become error responses, as they do in the proxy. Tasks given to
/// [`Setup::spawn`] are not run.
pub struct Kit {
    chain: ChainTail,
    node: Rc<StandIn>,
}

type Answer = dyn Fn(&Request) -> Response;

struct StandIn {
    answer: RefCell<Box<Answer>>,
    forwarded: RefCell<Vec<Request>>,
    handshakes: Rc<dyn Sink>,
}

impl Kit {
    /// Makes the transform from its keys, written as in a topology file.
    pub fn new<T: Transform>(yaml: &str) -> Result<Self, Error> {
        let document = Document::new("the transform's keys", yaml);
        let keys = document.parse()?;
        let name = keys.get("name").and_then(|name| name.text()).map(String::from);
        let config = keys.without("name").read().map_err(|mistake| document.explain(vec![mistake]))?;
        let transform = Arc::new(T::new(config, &mut Setup::new(name, "kit"))?);
        let factory = ChainFactory {
            stages: vec![(std::any::type_name::<T>(), Arc::new(move |_| Box::new(transform.clone())))],
            sink: NoSink::factory(),
            background: Vec::new(),
        };
        let answer = RefCell::new(Box::new(|_: &Request| Response::void()) as Box<Answer>);
        let sinks = &mut WorkerSinks::default();
        let node = Rc::new(StandIn { answer, forwarded: RefCell::default(), handshakes: (factory.sink)(sinks) });
        Ok(Self { chain: factory.ending_in(node.clone(), sinks), node })
    }

    /// Sets what the stand-in for Cassandra answers from now on. The default is [`Response::void`].
    pub fn answer_with(&self, answer: impl Fn(&Request) -> Response + 'static) {
        *self.node.answer.borrow_mut() = Box::new(answer);
    }

    /// Sends `request` through the transform, and returns the response that the client would get.
    pub async fn send(&self, request: Request) -> Response {
        self.chain.answer(request).await
    }

    /// The requests that have reached the stand-in since this was last called, oldest first.
    pub fn take_forwarded(&self) -> Vec<Request> {
        self.node.forwarded.take()
    }
}

impl Sink for StandIn {
    fn submit(&self, call: Call, _: Instant) {
        let request = Request { inner: call.request.clone() };
        call.answer(self.answer.borrow()(&request).into_reply());
        self.forwarded.borrow_mut().push(request);
    }

    fn greeting(&self) -> LocalBoxFuture<'_, Result<Arc<Greeting>, Undiscovered>> {
        self.handshakes.greeting()
    }

    fn check_login(&self, login: Login) -> LocalBoxFuture<'static, Reply<'static>> {
        self.handshakes.check_login(login)
    }

    fn notices(&self) -> broadcast::Receiver<Notice> {
        self.handshakes.notices()
    }
}

/// One client connection, which makes requests. They are at consistency `One` until [edited](Request::edit).
///
/// Its methods panic if a request would not fit the protocol.
pub struct Client {
    identity: SessionIdentity,
    application: Option<Rc<str>>,
    connection: Rc<dyn Recipient>,
}

struct TestConnection(SocketAddr);

impl Recipient for TestConnection {
    fn receive(&self, _: &message::CheckedRequest, _: Reply<'_>) {}

    fn address(&self) -> Option<SocketAddr> {
        Some(self.0)
    }
}

impl Default for Client {
    /// A client at 127.0.0.1, with no login and no keyspace.
    fn default() -> Self {
        let connection = Rc::new(TestConnection((Ipv4Addr::LOCALHOST, 50_000).into()));
        Self { identity: SessionIdentity::new(Version::V4, None, None), application: None, connection }
    }
}

impl Client {
    /// Returns this client as it would be after `USE keyspace`.
    pub fn in_keyspace(self, keyspace: &str) -> Self {
        Self { identity: self.identity.in_keyspace(Some(keyspace.into())), ..self }
    }

    /// Returns this client as it would be after logging in as `role`.
    pub fn with_role(self, role: &str) -> Self {
        let keyspace = self.identity.keyspace().map(Arc::from);
        Self { identity: SessionIdentity::new(Version::V4, Some(Login::plain(role, "")), keyspace), ..self }
    }

    /// Returns this client as it would be had its driver given the application name `name`.
    pub fn with_application(self, name: &str) -> Self {
        Self { application: Some(name.into()), ..self }
    }

    /// Returns a client on a new connection from `address`, with this one's login and keyspace.
    pub fn with_address(self, address: SocketAddr) -> Self {
        Self { connection: Rc::new(TestConnection(address)), ..self }
    }

    /// Makes a QUERY of `text`.
    pub fn query(&self, text: &str) -> Request {
        self.request(Opcode::QUERY, vec![DraftStatement::new(text, [])])
    }

    /// Makes a PREPARE of `text`.
    pub fn prepare(&self, text: &str) -> Request {
        self.request(Opcode::PREPARE, vec![DraftStatement::new(text, [])])
    }

    /// Makes an EXECUTE of `text`, as if it had been prepared.
    pub fn execute(&self, text: &str, values: impl IntoIterator<Item = Value>) -> Request {
        let prepared = PreparedRef::from(Arc::new(Prepared::new(Definition::new(text, self.identity.keyspace()))));
        let mut statement = DraftStatement::new(text, values);
        statement.prepared = Some((b"id".into(), prepared));
        self.request(Opcode::EXECUTE, vec![statement])
    }

    /// Makes a BATCH of the statements of `requests`.
    pub fn batch(&self, requests: impl IntoIterator<Item = Request>) -> Request {
        let statements = requests.into_iter().flat_map(|it| Draft::of(&it.inner).expect("it was checked").statements);
        self.request(Opcode::BATCH, statements.collect())
    }

    fn request(&self, opcode: Opcode, statements: Vec<DraftStatement>) -> Request {
        let header = Header::request(Version::V4, 0, opcode);
        let client = Some(Rc::downgrade(&self.connection));
        let session = Session::of_client(client, self.application.clone(), self.identity.clone(), Rc::default());
        let query = Header { opcode: Opcode::QUERY, ..header };
        let blank =
            message::CheckedRequest::read(query, &query_body(Version::V4, ""), session, Instant::now(), |_| None);
        let inner = Draft::new(statements).into_request(header, &blank.expect("any text makes a QUERY"));
        Request { inner: inner.expect("the request fits the protocol") }
    }
}
