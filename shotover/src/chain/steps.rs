//! The transforms and the sink of one worker's chain.

use super::tasks::Tasks;
use super::{Boxes, Request, Stage};
use crate::message::Sink;
use crate::observe::TransformMeter;
use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;
use tokio::task::JoinSet;

/// Each call in flight holds this, and so finishes on the chain that it started on.
pub(super) struct WorkerChain {
    pub steps: Vec<Step>,
    pub sink: Rc<dyn Sink>,
    pub tasks: OnceCell<Rc<Tasks>>,
    pub _background: Vec<Arc<JoinSet<()>>>,
}

pub(super) struct Step {
    pub stage: Box<dyn Stage>,
    pub meter: TransformMeter,
    pub boxes: Boxes,
}

impl WorkerChain {
    /// The position of the first transform that wants `request`, and whether it reads rows.
    #[inline(always)]
    pub fn first_to_want(&self, request: &Request, from: usize) -> Option<(usize, bool)> {
        (from..self.steps.len()).find_map(|position| Some((position, self.steps[position].stage.interest(request)?)))
    }
}
