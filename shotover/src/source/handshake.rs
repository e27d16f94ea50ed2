//! The requests that the proxy answers itself, and the order in which a client may send them.
//!
//! None of these goes down a shared connection: a second AUTH_RESPONSE would switch its role for everyone.

use super::client::Client;
use super::limits::MAX_HANDSHAKE_BYTES;
use super::state::HandshakeStage;
use super::traits::Traits;
use crate::message::{Login, LoginAttempt, SessionIdentity, Undiscovered};
use crate::observe::{DriverInfo, Limit};
use shotover_cql::protocol::decoder::{Body, Flow, Unreadable};
use shotover_cql::protocol::envelope::{Framing, FramingError, Header, Opcode, Version, flags};
use shotover_cql::protocol::error::ErrorCode;
use shotover_cql::protocol::handshake::{Greeting, Startup, version_refusal};
use shotover_cql::protocol::presence::{PROBE, Presence, ProbeAnswer};
use shotover_cql::protocol::reply::Reply;
use shotover_cql::protocol::wire::{Malformed, Reader};
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;
use tokio::time::Instant;
use tracing::debug;

/// What the cluster greets clients with, or why that is not known.
pub(super) type Welcome = Result<Arc<Greeting>, Undiscovered>;

/// Tells the chain of a login whose check is cancelled because its client has left.
struct Unjudged(Option<(Rc<Client>, Login)>);

impl Unjudged {
    fn forget(&mut self) {
        self.0 = None;
    }
}

impl Drop for Unjudged {
    fn drop(&mut self) {
        if let Some((client, login)) = &self.0 {
            client.review_login(login, Some("abandoned"));
        }
    }
}

impl Client {
    #[inline]
    pub(super) fn handle(self: &Rc<Self>, header: Header, body: Body, welcome: &Welcome, now: Instant) -> Flow {
        let stage = self.state().stage.clone();
        let is_in_order =
            !header.is_response && header.stream >= 0 && stage.version().is_none_or(|it| it == header.version);
        match (stage, body) {
            (HandshakeStage::Ready(session), Ok(body)) if is_in_order && header.opcode.carries_statements() => {
                self.submit(header, body, session, now)
            }
            (stage, Ok(body)) if is_in_order => {
                let outcome = self.shake_hands(header, body, stage, welcome);
                self.unless_backed_up(outcome.unwrap_or_else(|error| self.refuse(header, error)))
            }
            (stage, body) => self.unless_backed_up(self.refuse_envelope(header, body, &stage)),
        }
    }

    /// The proxy's own answers come at once and can be far longer than their requests, so each is followed by a check.
    pub(super) fn unless_backed_up(&self, flow: Flow) -> Flow {
        if self.is_backed_up() { Flow::Pause } else { flow }
    }

    #[cold]
    fn shake_hands(
        self: &Rc<Self>,
        header: Header,
        body: &[u8],
        stage: HandshakeStage,
        welcome: &Welcome,
    ) -> Result<Flow, Malformed> {
        if matches!(stage, HandshakeStage::AwaitingStartup) && (header == PROBE || self.is_sibling()) {
            return Ok(self.answer_sibling(header, welcome));
        }
        let greeting = match (welcome, self.source().outage()) {
            (Err(cause), _) => return Ok(self.turn_away(header, cause)),
            (_, Some(outage)) if outage.has_serving_sibling => return Ok(self.turn_away(header, outage)),
            (Ok(greeting), _) => greeting,
        };
        let highest = self.highest_version(welcome);
        // A reload may lower the limit, but not for a client that has agreed on its version.
        if header.version > highest && stage.version().is_none() {
            // gocql looks for the version in the header of an error on stream 0.
            self.refuse_framing(FramingError::Version { number: header.version as u8, stream: 0 }, welcome);
            return Ok(Flow::Pause);
        }
        let mut reader = Reader::new(body);
        if header.flags & flags::CUSTOM_PAYLOAD != 0 {
            reader.skip_custom_payload()?;
        }
        match (stage, header.opcode) {
            (HandshakeStage::AwaitingStartup, Opcode::STARTUP) => {
                return self.answer_startup(header, reader.rest(), greeting);
            }
            (HandshakeStage::AwaitingStartup | HandshakeStage::Ready(_), Opcode::OPTIONS) => {
                self.answer(header, &Greeting { highest_version: highest, ..(**greeting).clone() }.supported())
            }
            (HandshakeStage::AwaitingLogin(_, begun), Opcode::AUTH_RESPONSE) => {
                let login = begun.followed_by(reader.bytes()?.unwrap_or_default());
                return Ok(self.log_in(header, login, greeting.authenticator.clone().unwrap_or_default()));
            }
            (HandshakeStage::Ready(_), Opcode::REGISTER) => {
                let registrations = self.state().registrations.with(reader.rest())?;
                self.answer(header, &Reply::new(Opcode::READY, Vec::new()));
                self.register(registrations);
            }
            (stage, opcode) => {
                let expected = match stage {
                    HandshakeStage::AwaitingStartup => "STARTUP or OPTIONS",
                    HandshakeStage::AwaitingLogin(..) => "AUTH_RESPONSE",
                    HandshakeStage::Ready(_) => "QUERY, PREPARE, EXECUTE, BATCH, REGISTER or OPTIONS",
                };
                self.refuse(header, format_args!("Unexpected message with {opcode}, expecting {expected}"));
            }
        }
        Ok(Flow::Continue)
    }

    fn turn_away(&self, header: Header, why: impl Display) -> Flow {
        // A server error would make some drivers try a lower version.
        self.answer(header, &Reply::error(ErrorCode::OVERLOADED, why));
        self.stop_reading();
        Flow::Pause
    }

    fn highest_version(&self, welcome: &Welcome) -> Version {
        let limit = self.source().active().settings.max_protocol_version;
        welcome.as_ref().map_or(limit, |greeting| greeting.highest_version.min(limit))
    }

    fn answer_sibling(&self, header: Header, welcome: &Welcome) -> Flow {
        let may_stay = self.become_sibling();
        let can_serve = welcome.is_ok() && self.source().active().sink.outage().is_none();
        let presence = match self.source().presence.get() {
            Presence::Serving if !can_serve => Presence::Unready,
            presence => presence,
        };
        if header == PROBE {
            let introduction = self.source().active().sink.introduction();
            self.answer(header, &ProbeAnswer { presence, introduction }.to_reply());
        }
        // Close the connection: a greeting is fetched once for each, so only a new one can see the cluster reached.
        if header != PROBE || welcome.is_err() || !may_stay {
            self.stop_reading();
            return Flow::Pause;
        }
        Flow::Continue
    }

    fn answer_startup(&self, header: Header, body: &[u8], greeting: &Greeting) -> Result<Flow, Malformed> {
        let Startup { compression, driver_name, client_id } = Startup::read(header.version, body)?;
        let framing = Framing::after_startup(header.version, compression);
        self.answer(header, &greeting.answer_to_startup());
        self.start(header.version, framing, DriverInfo::from_startup(body), Traits::of(driver_name, client_id));
        if greeting.authenticator.is_none() {
            self.become_ready(SessionIdentity::new(header.version, None, None));
        }
        Ok(Flow::Pause)
    }

    fn log_in(self: &Rc<Self>, header: Header, login: Login, authenticator: String) -> Flow {
        if !self.make_room_for_login(&login) {
            return self.turn_away(header, self.account().refuse(format_args!("a login of {} bytes", login.size())));
        }
        let (client, verdict) = (self.clone(), self.source().active().sink.check_login(login.clone()));
        let mut unjudged = Unjudged(Some((self.clone(), login.clone())));
        self.begin_login(async move {
            let mut verdict = verdict.await;
            unjudged.forget();
            match (verdict.opcode, verdict.message().and_then(|mut message| message.bytes())) {
                (Opcode::AUTH_CHALLENGE, Ok(challenge)) if login.steps() < Login::MAX_STEPS => {
                    client.continue_login(header.version, login.followed_by(challenge.unwrap_or_default()))
                }
                _ => {
                    verdict =
                        client.conclude_login(header.version, login.clone().normalized_for(&authenticator), verdict)
                }
            }
            client.end_login();
            client.answer_login(header, login.role(), &verdict);
        });
        Flow::Pause
    }

    /// Returns the reply to the last step of `login`.
    fn conclude_login(&self, version: Version, login: Login, mut verdict: Reply<'static>) -> Reply<'static> {
        if verdict.opcode == Opcode::AUTH_CHALLENGE {
            let why = format_args!("The proxy relays logins of at most {} steps", Login::MAX_STEPS);
            verdict = Reply::error(ErrorCode::BAD_CREDENTIALS, why);
        }
        let error = |verdict: &Reply| {
            (verdict.opcode != Opcode::AUTH_SUCCESS).then(|| verdict.as_error().map_or(ErrorCode::SERVER, |it| it.code))
        };
        let verdict = self.review_login(&login, error(&verdict).map(ErrorCode::name)).unwrap_or(verdict);
        match error(&verdict) {
            None => self.become_ready(SessionIdentity::new(version, Some(login), None)),
            Some(_) => self.note_failed_login(version),
        }
        verdict
    }

    fn review_login(&self, login: &Login, error_name: Option<&'static str>) -> Option<Reply<'static>> {
        let application = self.introduction().application;
        let (client_address, role, application) = (self.address(), login.role(), application.as_deref());
        self.source().active().sink.review_login(LoginAttempt { client_address, role, application, error_name })
    }

    /// Answers with a protocol error and keeps reading, for a fault that leaves the next request readable.
    #[cold]
    pub(super) fn refuse(&self, header: Header, why: impl Display) -> Flow {
        debug!(client = %self.address(), "Refused a request of client {}: {why}", self.address());
        self.answer(header, &Reply::error(ErrorCode::PROTOCOL, why));
        Flow::Continue
    }

    #[cold]
    fn refuse_envelope(&self, header: Header, body: Body, stage: &HandshakeStage) -> Flow {
        match (body, stage) {
            _ if header.is_response => self.refuse(header, "The envelope is marked as a response"),
            _ if header.stream < 0 => self.refuse(header, "A request's stream id must not be negative"),
            (Err(Unreadable::TooLarge(length)), HandshakeStage::Ready(_)) => {
                Limit::RequestBytes.note_refusal();
                let (length, limit) = (length + Header::LENGTH, self.source().limits().max_request_bytes);
                let why =
                    format_args!("Request is too big: {length} bytes exceed the proxy's max_request_bytes ({limit})");
                self.answer(header, &Reply::error(ErrorCode::INVALID, why));
                Flow::Continue
            }
            (Err(error @ Unreadable::TooLarge(_)), _) => {
                self.refuse(header, format_args!("In a handshake, {error}; the limit is {MAX_HANDSHAKE_BYTES}"))
            }
            (Err(error), _) => self.refuse(header, error),
            (Ok(_), _) => {
                self.refuse(header, format_args!("Invalid message version: {} is not STARTUP's", header.version))
            }
        }
    }

    /// Answers input that cannot be framed with an error, and closes once the earlier requests are answered.
    #[cold]
    pub(super) fn refuse_framing(&self, error: FramingError, welcome: &Welcome) {
        let highest = self.highest_version(welcome);
        let version = self.state().stage.version();
        let stream = match error {
            FramingError::Version { stream, .. } | FramingError::NegativeLength { stream } => stream,
            FramingError::Segment(_) => 0,
        };
        match (error, version) {
            (FramingError::Version { number, .. }, None) => self.send_raw(&version_refusal(number, stream, highest)),
            _ => drop(self.refuse(Header::request(version.unwrap_or(Version::V4), stream, Opcode::ERROR), error)),
        }
        self.stop_reading();
    }
}
