//! Keeps costly steps, such as the signature in a TLS handshake, from holding up the other sockets of a thread.
//!
//! A runtime runs every task that is ready before the next that becomes so. Here costly steps queue apart, and only
//! one is run between two looks at the sockets, however many wait.

use futures_util::{pending, poll};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use tokio::sync::Mutex;

thread_local! {
    static TURN: Arc<Mutex<()>> = Arc::default();
}

/// Runs `work`, and waits for a turn before each poll of it.
pub(crate) async fn in_turns<T>(work: impl Future<Output = T>) -> T {
    let (mut work, turns) = (pin!(work), TURN.with(Arc::clone));
    loop {
        let turn = turns.lock().await;
        tokio::task::yield_now().await;
        if let Poll::Ready(outcome) = poll!(work.as_mut()) {
            return outcome;
        }
        drop(turn);
        pending!();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;
    use std::rc::Rc;
    use tokio::task::{JoinSet, LocalSet, yield_now};

    #[tokio::test]
    async fn another_task_waits_for_one_step_however_many_are_queued() {
        let test = async {
            let (steps, mut tasks) = (Rc::new(Cell::new(0)), JoinSet::new());
            for steps in std::iter::repeat_n(steps.clone(), 1000) {
                tasks.spawn_local(in_turns(async move { steps.update(|count| count + 1) }));
            }
            while let before @ ..1000 = steps.get() {
                yield_now().await;
                assert!(steps.get() <= before + 1);
            }
        };
        LocalSet::new().run_until(test).await;
    }
}
