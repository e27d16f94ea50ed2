//! What a node answers on one connection, and the state that Cassandra keeps for it. No I/O.

use super::cluster::Shared;
use super::statement::{Kind, Statement, invalid, item_row};
use super::{Fault, Operation, Quirks, Received, ScriptedNode, tables};
use crate::wire::{BatchEntry, Compression, Envelope, Header, Message, Metadata, Put, Request};
use crate::wire::{Rows, ServerError, Value, Version, code, flag, opcode};
use std::sync::Arc;

const VOID: [u8; 4] = 1i32.to_be_bytes();

/// An opcode and a body.
type Answer = Result<(u8, Vec<u8>), ServerError>;

pub(super) struct Session {
    cluster: Arc<Shared>,
    node: usize,
    connection: usize,
    /// Known once STARTUP is accepted.
    pub agreed: Option<(Version, Compression)>,
    pub registered: Vec<String>,
    /// The node's, as they were when the connection opened.
    quirks: Quirks,
    has_mechanism: bool,
    role: Option<String>,
    keyspace: Option<String>,
}

impl Session {
    pub fn new(cluster: Arc<Shared>, node: usize, connection: usize) -> Session {
        let (agreed, role, keyspace) = (None, None, None);
        let quirks = cluster.nodes[node].state().quirks;
        Session {
            cluster,
            node,
            connection,
            agreed,
            registered: Vec::new(),
            quirks,
            has_mechanism: false,
            role,
            keyspace,
        }
    }

    fn node(&self) -> &ScriptedNode {
        &self.cluster.nodes[self.node]
    }

    /// Runs and records a request. Returns the reply, and any fault that is to befall it.
    pub fn handle(&mut self, sent: &Envelope<&[u8]>) -> anyhow::Result<(Envelope, Option<Fault>)> {
        let (version, stream) = (sent.header.version()?, sent.header.stream);
        anyhow::ensure!(self.agreed.is_none_or(|it| it.0 == version), "the version changed");
        let request = Request::decode(sent.header, sent.body)?;
        let mut received = Received {
            node: self.node,
            address: self.node().address,
            connection: self.connection,
            version,
            stream,
            role: self.role.clone(),
            operations: self.operations(&request),
            request,
            ran: false,
        };
        let fault = self.cluster.script().fault_for(&received);
        if let Some(Fault::ForgetStatements) = fault {
            self.node().forget_statements();
        }
        let value_size = if let Some(Fault::LargeRow(size)) = fault { size } else { 0 };
        let answer = match fault.as_ref().and_then(Fault::refusal) {
            Some(error) => Err(error),
            None => self.answer(&received, value_size),
        };
        received.ran = answer.is_ok();

        let (opcode, body) = match (answer, &fault) {
            (_, Some(Fault::Forge(opcode, body))) => (*opcode, body.clone()),
            (Ok(_), Some(Fault::Fail(error))) => (opcode::ERROR, error.encode()),
            (Ok(answer), _) => answer,
            (Err(error), _) => (opcode::ERROR, error.encode()),
        };
        let mut reply = Envelope { header: Header::response(version, stream, opcode), body };
        if let (true, Some(operation)) = (received.request.tracing, received.operations.first()) {
            reply.header.flags |= flag::TRACING;
            reply.body.splice(..0, operation.key.iter().copied().chain([0; 16]).take(16));
        }
        self.cluster.script().received.push(received);
        Ok((reply, fault))
    }

    /// Each statement of a QUERY, EXECUTE or BATCH, with its values.
    fn statements<'a>(&self, request: &'a Request) -> Vec<(Result<Statement, ServerError>, &'a [Value])> {
        let values = request.parameters.values.as_slice();
        let resolve = |entry: &BatchEntry| match entry {
            BatchEntry::Text(text) => self.parse(text, request),
            BatchEntry::Id(id) => self.look_up(id),
        };
        match &request.message {
            Message::Query(text) => vec![(self.parse(text, request), values)],
            Message::Execute { id, .. } => vec![(self.look_up(id), values)],
            Message::Batch(_, entries) => {
                entries.iter().map(|(entry, values)| (resolve(entry), values.as_slice())).collect()
            }
            _ => Vec::new(),
        }
    }

    fn operations(&self, request: &Request) -> Vec<Operation> {
        let operation = |(statement, values): (Result<Statement, _>, &[Value])| match statement {
            Ok(statement) => statement.operation(values),
            Err(_) => {
                let key = values.first()?.bytes()?.to_vec();
                Some(Operation { keyspace: None, key, is_write: false })
            }
        };
        self.statements(request).into_iter().filter_map(operation).collect()
    }

    fn parse(&self, text: &str, request: &Request) -> Result<Statement, ServerError> {
        let current = request.parameters.keyspace.as_ref().or(self.keyspace.as_ref());
        let statement = Statement::parse(text, current.map(String::as_str))?;
        match statement.keyspace.as_str() {
            "system" | "system_schema" => Ok(statement),
            name if self.cluster.spec.keyspaces.contains_key(name) => Ok(statement),
            name => Err(invalid(format!("Keyspace '{name}' does not exist"))),
        }
    }

    fn look_up(&self, id: &[u8]) -> Result<Statement, ServerError> {
        self.node().state().statements.get(id).cloned().ok_or_else(|| {
            let mut error = ServerError::new(code::UNPREPARED, "Prepared query not found");
            error.details.short_bytes(id);
            error
        })
    }

    fn answer(&mut self, received: &Received, value_size: usize) -> Answer {
        let Received { request, version, .. } = received;
        let wants_login =
            self.role.is_none() && !self.quirks.asks_for_no_login && !self.cluster.script().passwords.is_empty();
        let unexpected = || Err(ServerError::new(code::PROTOCOL_ERROR, "Unexpected message"));
        match &request.message {
            _ if self.quirks.lacks_versions.contains(version) => {
                Err(ServerError::new(code::PROTOCOL_ERROR, "Invalid or unsupported protocol version"))
            }
            Message::Options if self.agreed.is_none() || !wants_login => Ok(supported(self.quirks)),
            Message::Startup(options) if self.agreed.is_none() => {
                let compression = options.iter().find(|(key, _)| key == "COMPRESSION");
                let compression = compression.and_then(|(_, name)| Compression::from_name(name));
                self.agreed = Some((*version, compression.unwrap_or_default()));
                Ok(if wants_login { authenticate(self.quirks) } else { (opcode::READY, Vec::new()) })
            }
            _ if self.agreed.is_none() => unexpected(),
            Message::AuthResponse(token) => self.log_in(token),
            _ if wants_login => unexpected(),
            Message::Register(events) => {
                self.registered.extend_from_slice(events);
                Ok((opcode::READY, Vec::new()))
            }
            Message::Prepare(text) => {
                let statement = self.parse(text, request)?;
                let rows = self.rows(&statement, &[], request, 0)?;
                let mut prepared = statement.prepared(rows.map(|it| it.metadata).unwrap_or_default());
                prepared.id.extend(self.node().state().quirks.has_own_ids.then_some(self.node as u8));
                self.node().state().statements.insert(prepared.id.clone(), statement);
                Ok((opcode::RESULT, prepared.encode(*version)))
            }
            Message::Query(_) | Message::Execute { .. } | Message::Batch(..) => {
                let mut body = VOID.to_vec();
                for (statement, values) in self.statements(request) {
                    body = self.run(statement?, values, request, value_size)?;
                }
                Ok((opcode::RESULT, body))
            }
            Message::Options | Message::Startup(_) | Message::Raw { .. } => unexpected(),
        }
    }

    /// As on Cassandra, a second login switches the role.
    fn log_in(&mut self, token: &[u8]) -> Answer {
        if self.quirks.logs_in_like_dse && !std::mem::replace(&mut self.has_mechanism, true) {
            let mut challenge = Vec::new();
            challenge.long_string("PLAIN-START");
            let unknown = ServerError::new(code::BAD_CREDENTIALS, "No such mechanism");
            return (token == b"PLAIN").then_some((opcode::AUTH_CHALLENGE, challenge)).ok_or(unknown);
        }
        let token = String::from_utf8_lossy(token);
        let mut parts = token.split('\0').skip(1);
        let (role, password) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        if self.cluster.script().passwords.get(role).is_none_or(|known| known != password) {
            let message = format!("Provided username {role} and/or password are incorrect");
            return Err(ServerError::new(code::BAD_CREDENTIALS, message));
        }
        self.role = Some(role.to_owned());
        Ok((opcode::AUTH_SUCCESS, (-1i32).to_be_bytes().to_vec()))
    }

    fn run(
        &mut self,
        statement: Statement,
        values: &[Value],
        request: &Request,
        value_size: usize,
    ) -> Result<Vec<u8>, ServerError> {
        if statement.kind == Kind::Use {
            let mut body = Vec::new();
            body.int(3).string(&statement.keyspace);
            self.keyspace = Some(statement.keyspace);
            return Ok(body);
        }
        let Some(mut rows) = self.rows(&statement, values, request, value_size)? else {
            return Ok(VOID.to_vec());
        };
        if request.parameters.skip_metadata {
            rows.metadata = Metadata { columns: Vec::new(), ..rows.metadata };
        }
        Ok(rows.encode())
    }

    fn rows(
        &self,
        statement: &Statement,
        values: &[Value],
        request: &Request,
        value_size: usize,
    ) -> Result<Option<Rows>, ServerError> {
        let keyspace = statement.keyspace.as_str();
        match &statement.kind {
            Kind::Use | Kind::WriteItem => Ok(None),
            Kind::ReadItem => {
                let read = statement.operation(values);
                Ok(read.map(|read| item_row(keyspace, &read.key, &vec![0; value_size])))
            }
            Kind::ReadSystem { table, selectors } => {
                let filter = tables::Filter::of(&statement.text, &request.parameters);
                tables::select(&self.cluster, self.node(), (keyspace, table), selectors, filter).map(Some)
            }
        }
    }
}

fn supported(quirks: Quirks) -> (u8, Vec<u8>) {
    let versions = Version::ALL.into_iter().zip(["3/v3", "4/v4", "5/v5"]);
    let versions = Vec::from_iter(versions.filter(|it| !quirks.lacks_versions.contains(&it.0)).map(|it| it.1));
    let mut body = Vec::new();
    body.short(3);
    body.string("CQL_VERSION").string_list(&["3.4.7"]);
    body.string("COMPRESSION").string_list(&["snappy", "lz4"]);
    body.string("PROTOCOL_VERSIONS").string_list(&versions);
    (opcode::SUPPORTED, body)
}

fn authenticate(quirks: Quirks) -> (u8, Vec<u8>) {
    let mut body = Vec::new();
    body.string(match quirks.logs_in_like_dse {
        true => "com.datastax.bdp.cassandra.auth.DseAuthenticator",
        false => "org.apache.cassandra.auth.PasswordAuthenticator",
    });
    (opcode::AUTHENTICATE, body)
}
