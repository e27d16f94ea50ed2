//! Looks for memory that two workers both write while they serve requests, which would keep the proxy from scaling.
//! Valgrind's Lackey lists every write of a real proxy. Taking a lock is one too.

use crate::valgrind;
use anyhow::{Result, ensure};
use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::Value;
use shotover_bench::lockstep::{IN_FLIGHT, Rig, TRAFFIC};
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

const CACHE_LINE: u64 = 64;
const ROUNDS: u64 = 4;
/// Half of one worker's requests of one kind. Timers write far less often.
const OFTEN: u64 = ROUNDS * IN_FLIGHT as u64 / 2;

/// How often each thread wrote each cache line.
#[derive(Default)]
struct Writes {
    thread: u32,
    instruction: u64,
    by_line: HashMap<u64, Line>,
}

#[derive(Default)]
struct Line {
    by_thread: HashMap<u32, u64>,
    last_instruction: u64,
}

impl Line {
    fn frequent_writers(&self) -> impl Iterator<Item = u32> {
        self.by_thread.iter().filter(|(_, count)| **count >= OFTEN).map(|(thread, _)| *thread)
    }
}

impl Writes {
    fn read(&mut self, entry: &str, is_counting: bool) -> Option<()> {
        let (kind, rest) = entry.split_at_checked(3)?;
        let address = || u64::from_str_radix(rest.split_once(',')?.0, 16).ok();
        match kind {
            "I  " if is_counting => self.instruction = address()?,
            " S " | " M " if is_counting => {
                let line = self.by_line.entry(address()? / CACHE_LINE).or_default();
                *line.by_thread.entry(self.thread).or_default() += 1;
                line.last_instruction = self.instruction;
            }
            _ if kind.starts_with("--") => {
                self.thread = rest.split_once("SCHED[")?.1.split_once("]:  acquired lock")?.0.parse().ok()?;
            }
            _ => {}
        }
        Some(())
    }

    fn shared_lines(&self) -> Vec<u64> {
        self.by_line
            .values()
            .filter(|line| line.frequent_writers().count() > 1)
            .map(|line| line.last_instruction)
            .collect()
    }
}

/// For each cache line that both of two workers write often, the address of an instruction that does. There are requests
/// of each kind, and at this pace all of them are sampled.
pub fn shared_lines(transforms: &[Value]) -> Result<Vec<u64>> {
    let (rig, folder, is_counting) = (Rig::start(|| {}), tempfile::tempdir()?, Arc::new(AtomicBool::new(false)));
    let log = folder.path().join("log");
    mkfifoat(CWD, &log, Mode::RWXU)?;
    let flags = ["--tool=lackey", "--trace-mem=yes", "--trace-sched=yes", &format!("--log-file={}", log.display())];
    let proxy = valgrind::proxy(&rig, transforms, &flags)?.workers(2);
    let reader = std::thread::spawn({
        let is_counting = is_counting.clone();
        move || {
            let mut writes = Writes::default();
            for line in BufReader::new(File::open(log)?).lines() {
                writes.read(&line?, is_counting.load(Relaxed));
            }
            anyhow::Ok(writes)
        }
    });

    let proxy = rig.runtime.block_on(proxy.start());
    // A client goes to the worker that has fewer, so each worker gets one of each kind.
    let mut clients = Vec::from_iter(TRAFFIC.iter().flat_map(|it| [it; 2]).map(|it| rig.rounds(proxy.address(), *it)));
    let mut round = || clients.iter_mut().for_each(|client| client());
    round();
    is_counting.store(true, Relaxed);
    (0..ROUNDS).for_each(|_| round());
    is_counting.store(false, Relaxed);
    drop(clients);
    rig.runtime.block_on(proxy.shutdown());

    let writes = reader.join().expect("reading the log panicked")?;
    let busy: HashSet<u32> = writes.by_line.values().flat_map(Line::frequent_writers).collect();
    ensure!(busy.len() >= 2, "Lackey did not show two threads at work");
    Ok(writes.shared_lines())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_shared_if_two_threads_write_any_of_it_often() {
        let mut writes = Writes::default();
        for (thread, often, once) in [
            (3, [" M 1000,8", " S 2000,8", " S 3000,4"], " L 0,1"),
            (4, ["I  2000,3", " S 1038,8", " L 2000,8"], " S 3000,4"),
        ] {
            writes.read(&format!("--77--   SCHED[{thread}]:  acquired lock (VG_(scheduler):timeslice)"), true);
            for line in often.repeat(OFTEN as usize).into_iter().chain([once]) {
                writes.read(line, true);
            }
        }
        assert_eq!(writes.shared_lines(), [0x2000]);
    }
}
