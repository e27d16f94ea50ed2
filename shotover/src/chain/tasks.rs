//! Runs the futures of one worker's calls, all inside one Tokio task.
//!
//! A future is first polled where it is started, which `spawn_local` cannot do. That is what keeps a
//! client's requests in order whether or not a transform wants them. It also spares each a task of its own.

use super::{BoxedFuture, Boxes};
use crate::observe::SharedNow;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use tokio::time::Instant;

type Task = BoxedFuture<'static, ()>;

thread_local! {
    static TURN_BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// The time, on Tokio's clock. In a transform's call it is cheaper than `Instant::now`, and a little behind it: a worker
/// reads the clock once for all the requests or responses that it handles together.
#[inline]
pub fn now() -> Instant {
    TURN_BEGAN.get().unwrap_or_else(Instant::now)
}

/// The futures of one chain's calls. Their number is bounded by the requests in flight.
pub(super) struct Tasks {
    slots: RefCell<Vec<Rc<Slot>>>,
    idle: RefCell<Vec<Rc<Slot>>>,
    boxes: Boxes,
    /// The index of the slot that is being polled, and what tells its waker from others.
    polled: Cell<Option<(usize, *const ())>>,
    /// The slots that a `LocalWaker` has woken.
    ready: RefCell<Vec<usize>>,
    woken: Arc<Woken>,
}

/// A waker that stays on its thread, and so needs no atomics. A combinator that makes wakers of its own gets `Other`.
pub(super) enum LocalWaker {
    Slot(Rc<Tasks>, usize),
    Other(Waker),
}

impl LocalWaker {
    #[inline]
    pub fn of(cx: &Context, tasks: Option<&Rc<Tasks>>) -> Self {
        match tasks.and_then(|tasks| Some((tasks, tasks.polled.get()?))) {
            Some((tasks, (index, waker))) if waker == cx.waker().data() => Self::Slot(tasks.clone(), index),
            _ => Self::Other(cx.waker().clone()),
        }
    }

    #[inline]
    pub fn wake(self) {
        match self {
            Self::Slot(tasks, index) => tasks.woken.add(index, &mut tasks.ready.borrow_mut()),
            Self::Other(waker) => waker.wake(),
        }
    }
}

/// A place for one future. Slots are reused, so a late wake may poll a newer future, which does no harm.
struct Slot {
    index: usize,
    waker: Waker,
    future: RefCell<Option<Task>>,
}

#[derive(Default)]
struct Woken {
    indices: Mutex<Vec<usize>>,
    driver: AtomicWaker,
}

impl Woken {
    #[inline]
    fn add(&self, index: usize, queue: &mut Vec<usize>) {
        queue.push(index);
        if queue.len() == 1 {
            self.driver.wake();
        }
    }
}

struct SlotWaker(usize, Arc<Woken>);

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        self.1.add(self.0, &mut self.1.indices.lock());
    }
}

impl Tasks {
    /// Spawns the task that polls the futures. A future that must outlive its starter has to hold the returned `Rc`.
    pub fn new() -> Rc<Self> {
        let tasks = Rc::new(Self {
            slots: RefCell::default(),
            idle: RefCell::default(),
            boxes: Boxes::new(),
            polled: Cell::new(None),
            ready: RefCell::default(),
            woken: Arc::default(),
        });
        let (weak, mut batch) = (Rc::downgrade(&tasks), Vec::new());
        tokio::task::spawn_local(poll_fn(move |cx| {
            let Some(tasks) = weak.upgrade() else { return Poll::Ready(()) };
            tasks.woken.driver.register(cx.waker());
            std::mem::swap(&mut batch, &mut tasks.ready.borrow_mut());
            batch.append(&mut tasks.woken.indices.lock());
            let now = Instant::now();
            let _shared_now = SharedNow::of(now);
            TURN_BEGAN.set(Some(now));
            for index in batch.drain(..) {
                let slot = tasks.slots.borrow()[index].clone();
                tasks.poll(slot);
            }
            TURN_BEGAN.set(None);
            Poll::Pending
        }));
        tasks
    }

    #[inline(always)]
    pub fn start<F: Future<Output = ()> + 'static>(&self, make: impl FnOnce() -> F, now: Instant) {
        let outer_turn = TURN_BEGAN.replace(Some(now));
        let idle = self.idle.borrow_mut().pop();
        let slot = idle.unwrap_or_else(|| self.add_slot());
        self.boxes.pin(&mut slot.future.borrow_mut(), make);
        self.poll(slot);
        TURN_BEGAN.set(outer_turn);
    }

    #[cold]
    fn add_slot(&self) -> Rc<Slot> {
        let mut slots = self.slots.borrow_mut();
        let index = slots.len();
        let waker = Arc::new(SlotWaker(index, self.woken.clone())).into();
        slots.push_mut(Rc::new(Slot { index, waker, future: None.into() })).clone()
    }

    fn poll(&self, slot: Rc<Slot>) {
        let outer = self.polled.replace(Some((slot.index, slot.waker.data())));
        let is_ready = |future: &mut Task| future.as_mut().poll(&mut Context::from_waker(&slot.waker)).is_ready();
        let finished = slot.future.borrow_mut().take_if(is_ready);
        self.polled.set(outer);
        if let Some(future) = finished {
            self.boxes.keep(future);
            self.idle.borrow_mut().push(slot);
        }
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        self.woken.driver.wake();
    }
}
