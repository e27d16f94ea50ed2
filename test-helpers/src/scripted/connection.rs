//! One connection to a scripted node: the socket, and the faults that befall replies.

use super::Fault;
use super::cluster::Shared;
use super::session::Session;
use crate::wire::{Decoder, Encoder, Envelope, Event, Header, Socket, opcode};
use anyhow::Result;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

/// Replies beyond this are written before more requests are run, as a node's own limits would see to.
const MAX_UNSENT_BYTES: usize = 256 << 10;
/// Nodes share a thread with the test, so a flood on one connection must not keep heartbeats waiting on another.
const REQUESTS_PER_TURN: usize = 512;

/// What reaches a connection from outside the flow of its requests.
pub(super) enum Output {
    Reply(Envelope),
    /// With this many bytes of padding.
    Event(Event, usize),
    Close,
}

pub(super) async fn serve(
    tcp: Box<dyn Socket>,
    cluster: Arc<Shared>,
    node: usize,
    id: usize,
    (later, outputs): (UnboundedSender<Output>, UnboundedReceiver<Output>),
) -> std::io::Result<()> {
    let socket: Box<dyn Socket> = match cluster.spec.tls.clone() {
        Some(config) => Box::new(tokio_rustls::TlsAcceptor::from(config).accept(tcp).await?),
        None => tcp,
    };
    let mut connection = Connection {
        session: Session::new(cluster.clone(), node, id),
        cluster,
        node,
        decoder: Decoder::default(),
        encoder: Encoder::default(),
        later,
        pause_per_byte: None,
    };
    connection.run(socket, outputs).await
}

struct Connection {
    cluster: Arc<Shared>,
    node: usize,
    session: Session,
    decoder: Decoder,
    encoder: Encoder,
    later: UnboundedSender<Output>,
    pause_per_byte: Option<Duration>,
}

#[derive(PartialEq)]
enum Next {
    Read,
    RunMore,
    Close,
}

impl Connection {
    async fn run(
        &mut self,
        mut socket: Box<dyn Socket>,
        mut outputs: UnboundedReceiver<Output>,
    ) -> std::io::Result<()> {
        let mut next = Next::Read;
        while next != Next::Close {
            if next == Next::Read {
                tokio::select! {
                    biased;
                    Some(output) = outputs.recv() => match output {
                        Output::Reply(reply) => self.encoder.push(reply.header, &reply.body),
                        Output::Event(event, padding) => self.push_event(&event, padding),
                        Output::Close => break,
                    },
                    read = socket.read_buf(self.decoder.input()) => if read? == 0 { break },
                }
            } else {
                tokio::task::yield_now().await;
            }
            self.cluster.nodes[self.node].until_thawed().await;
            next = self.run_requests().unwrap_or_else(|error| {
                self.cluster.script().undecodable.push(format!("node {}: {error:#}", self.node));
                Next::Close
            });
            if let Some(pause) = self.pause_per_byte.take() {
                for byte in self.encoder.output().drain(..) {
                    tokio::time::sleep(pause).await;
                    socket.write_all(&[byte]).await?;
                }
            }
            socket.write_all(self.encoder.output()).await?;
            socket.flush().await?;
            self.encoder.output().clear();
        }
        Ok(())
    }

    fn push_event(&mut self, event: &Event, padding: usize) {
        if let Some((version, _)) = self.session.agreed
            && self.session.registered.iter().any(|kind| kind == event.kind())
        {
            let body = [event.encode(), vec![0; padding]].concat();
            self.encoder.push(Header::response(version, -1, opcode::EVENT), &body);
        }
    }

    fn run_requests(&mut self) -> Result<Next> {
        let (mut unsent, mut handled) = (0, 0);
        while let Some(request) = self.decoder.next_envelope()? {
            let shortcut = self.cluster.spec.shortcut.as_ref();
            if shortcut.is_some_and(|answer| answer(&request, &mut self.encoder)) {
                continue;
            }
            let (reply, fault) = self.session.handle(&request)?;
            unsent += reply.body.len();
            handled += 1;
            if let Some(Fault::HangUp) = fault {
                return Ok(Next::Close);
            }
            let is_startup = request.header.opcode == opcode::STARTUP;
            if is_startup {
                // Its reply is the last thing sent bare, so it cannot be put off.
                self.send(reply, fault.filter(|it| !matches!(it, Fault::Delay(_) | Fault::Hold(_))));
            } else {
                self.send(reply, fault);
            }
            if let (true, Some((version, compression))) = (is_startup, self.session.agreed) {
                self.encoder.start(version, compression);
                self.decoder.start(version, compression);
            }
            if unsent > MAX_UNSENT_BYTES || handled == REQUESTS_PER_TURN {
                return Ok(Next::RunMore);
            }
        }
        Ok(Next::Read)
    }

    fn send(&mut self, reply: Envelope, fault: Option<Fault>) {
        let Envelope { header, body } = &reply;
        match fault {
            Some(Fault::Delay(delay)) => self.send_after(tokio::time::sleep(delay), reply),
            Some(Fault::Hold(gate)) => self.send_after(async move { gate.until_open().await }, reply),
            Some(Fault::NeverAnswer) => {}
            Some(Fault::AnswerTwice) => (0..2).for_each(|_| self.encoder.push(*header, body)),
            Some(Fault::AnswerOnStream(stream)) => {
                self.encoder.push(Header { stream, ..*header }, body);
            }
            Some(Fault::ShedOnStreamZero) => {
                self.encoder.push(Header { stream: 0, ..*header }, body);
            }
            Some(Fault::Overstate(more)) => self.encoder.push_declaring(*header, body.len() as i32 + more, body),
            Some(Fault::Trickle(pause)) => {
                self.pause_per_byte = Some(pause);
                self.encoder.push(*header, body);
            }
            Some(Fault::Garbage(bytes)) => self.encoder.output().extend(bytes),
            _ => self.encoder.push(*header, body),
        }
    }

    fn send_after(&self, wait: impl Future<Output = ()> + Send + 'static, reply: Envelope) {
        let later = self.later.clone();
        tokio::spawn(async move {
            wait.await;
            let _closed_meanwhile = later.send(Output::Reply(reply));
        });
    }
}
