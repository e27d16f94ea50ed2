//! Lets two nodes work on one request. The first result is the answer.

use crate::message::{Call, CheckedRequest, Recipient};
use shotover_cql::protocol::envelope::Opcode;
use shotover_cql::protocol::reply::Reply;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Runner {
    Original,
    Copy,
}

struct Race {
    /// The duty to the client. `None` once the race is over.
    call: RefCell<Option<Call>>,
    /// The error of the runner that failed first.
    failure: Cell<Option<Reply<'static>>>,
    on_win: Box<dyn Fn(Runner)>,
}

/// Makes `call` one of two runners, and returns the other. `on_win` is told which of them got a result first.
pub(super) fn split(call: &mut Call, on_win: impl Fn(Runner) + 'static) -> Call {
    let race = Rc::new(Race { call: RefCell::default(), failure: Cell::default(), on_win: Box::new(on_win) });
    let [original, copy] = [Runner::Original, Runner::Copy].map(|runner| {
        let mut request = call.request.clone();
        // The race's own call decides whether the request is still wanted.
        request.terms_mut().outlives_client = false;
        Call::new(request, Rc::new((race.clone(), runner)))
    });
    race.call.replace(Some(std::mem::replace(call, original)));
    copy
}

impl Recipient for (Rc<Race>, Runner) {
    fn receive(&self, request: &CheckedRequest, reply: Reply) {
        let (race, runner) = self;
        let Some(call) = race.call.take() else { return };
        if reply.opcode != Opcode::ERROR {
            (race.on_win)(*runner);
            return call.answer(reply);
        }
        // Any other error waits for the other runner, so a copy never fails a request that would have succeeded.
        let blames_read = !request.may_write() && reply.as_error().is_some_and(|error| error.blames_statement());
        if *runner == Runner::Original && blames_read {
            return call.answer(reply);
        }
        let Some(earlier) = race.failure.take() else {
            race.failure.set(Some(reply.into_owned()));
            race.call.replace(Some(call));
            return;
        };
        // The client gets the original's error, unless the copy's is a stronger sign that the request may have run.
        let (original, copy) = if *runner == Runner::Original { (reply, earlier) } else { (earlier, reply) };
        let strength = |error| (request.is_told_it_may_have_run(error), request.may_have_run(error));
        let prefers_copy = strength(&copy) > strength(&original);
        call.answer(if prefers_copy { copy } else { original });
    }

    fn is_gone(&self, _: &CheckedRequest) -> bool {
        self.0.call.borrow().as_ref().is_none_or(Call::is_abandoned)
    }
}
