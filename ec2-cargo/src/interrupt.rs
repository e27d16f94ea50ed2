//! Turns signals into errors, so that every way out passes through the removal of what was rented.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

/// How often a wait looks for a signal.
pub const TICK: Duration = Duration::from_millis(20);

static PENDING: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

#[derive(Debug)]
pub struct Interrupted {
    signal: usize,
}

pub fn watch() -> io::Result<()> {
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register_usize(signal, PENDING.clone(), signal as usize)?;
    }
    Ok(())
}

/// Fails once for each signal.
pub fn check() -> Result<(), Interrupted> {
    match PENDING.swap(0, Ordering::SeqCst) {
        0 => Ok(()),
        signal => Err(Interrupted { signal }),
    }
}

impl Interrupted {
    pub fn exit_code(&self) -> u8 {
        128 + self.signal as u8
    }

    pub fn is_ctrl_c(&self) -> bool {
        self.signal == SIGINT as usize
    }
}

impl fmt::Display for Interrupted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

/// The pacing of a retry loop: pauses that double, up to a deadline.
pub struct Backoff {
    deadline: Instant,
    pause: Duration,
    interruptible: bool,
}

impl Backoff {
    const FIRST_PAUSE: Duration = Duration::from_millis(250);
    const MAX_PAUSE: Duration = Duration::from_secs(8);

    pub fn within(limit: Duration) -> Self {
        Self { deadline: Instant::now() + limit, pause: Self::FIRST_PAUSE, interruptible: true }
    }

    pub fn ignoring_signals(self) -> Self {
        Self { interruptible: false, ..self }
    }

    /// False once the deadline has passed.
    pub fn pause(&mut self) -> Result<bool, Interrupted> {
        if Instant::now() >= self.deadline {
            return Ok(false);
        }
        let end = Instant::now() + self.pause;
        self.pause = Self::MAX_PAUSE.min(self.pause * 2);
        while Instant::now() < end {
            if self.interruptible {
                check()?;
            }
            thread::sleep(TICK);
        }
        Ok(true)
    }
}
