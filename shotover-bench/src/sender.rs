//! One connection of the load. It checks each reply, and times it.

use crate::meter::Meter;
use crate::workload::{Tag, Template, Workload, tag};
use anyhow::{Context, Result, ensure};
use std::time::{Duration, Instant};
use test_helpers::wire::{Client, Decoder, Encoder, Reply, Socket};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::yield_now;

pub struct Sender {
    socket: Box<dyn Socket>,
    encoder: Encoder,
    decoder: Decoder,
    request: Template,
    expected: Template,
    /// By stream, each with the time that its latency counts from.
    waiting: Vec<Option<(Tag, Instant)>>,
    idle: Vec<usize>,
    random: fastrand::Rng,
    meter: Meter,
}

impl Sender {
    pub async fn new(mut client: Client, workload: &Workload, meter: Meter) -> Result<Self> {
        let request = workload.request(&client.prepare(workload.statement()).await?);
        let (socket, encoder, decoder) = client.into_parts();
        let (waiting, idle) = (vec![None; workload.in_flight], (0..workload.in_flight).collect());
        let (expected, random) = (workload.reply(), fastrand::Rng::new());
        Ok(Self { socket, encoder, decoder, request, expected, waiting, idle, random, meter })
    }

    /// Sends a new request for each reply, until the meter stops.
    pub async fn keep_busy(mut self) -> Result<()> {
        while !self.meter.has_stopped() {
            let now = Instant::now();
            while self.queue(now) {}
            self.flush().await?;
            self.read().await?;
        }
        self.finish().await
    }

    /// Sends requests at a fixed rate until the meter stops. Each is timed from when it was due, however late it leaves.
    pub async fn keep_pace(mut self, per_second: f64) -> Result<()> {
        let (interval, mut due) = (Duration::from_secs_f64(1.0 / per_second), Instant::now());
        while !self.meter.has_stopped() {
            let now = Instant::now();
            while due <= now && self.queue(due) {
                due += interval;
            }
            self.flush().await?;
            // This spins, since a timer is only good to a millisecond.
            tokio::select! {
                biased;
                read = self.read() => read?,
                () = yield_now() => {}
            }
        }
        self.finish().await
    }

    /// Returns `false` if no stream is free.
    fn queue(&mut self, timed_from: Instant) -> bool {
        let Some(stream) = self.idle.pop() else { return false };
        let tag = tag(self.random.u64(..));
        let (header, body) = self.request.fill(stream as i16, &tag);
        self.encoder.push(header, body);
        self.waiting[stream] = Some((tag, timed_from));
        true
    }

    async fn flush(&mut self) -> Result<()> {
        self.socket.write_all(self.encoder.output()).await?;
        self.socket.flush().await?;
        self.encoder.output().clear();
        Ok(())
    }

    async fn read(&mut self) -> Result<()> {
        ensure!(self.socket.read_buf(self.decoder.input()).await? > 0, "the connection was closed");
        let now = Instant::now();
        let mut tally = self.meter.tally();
        while let Some(reply) = self.decoder.next_envelope()? {
            let stream = reply.header.stream;
            let slot = self.waiting.get_mut(stream as usize).and_then(Option::take);
            let (tag, timed_from) = slot.with_context(|| format!("a reply on idle stream {stream}"))?;
            let (header, body) = self.expected.fill(stream, &tag);
            if reply.header.opcode == header.opcode && reply.body == body {
                tally.success(now - timed_from);
            } else {
                tally.error(|| format!("{:?}", Reply::parse(reply.into_owned())));
            }
            self.idle.push(stream as usize);
        }
        Ok(())
    }

    async fn finish(mut self) -> Result<()> {
        while self.idle.len() < self.waiting.len() {
            self.read().await?;
        }
        Ok(())
    }
}
