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
        request.outlives_client = false;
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
        // The copy must never make a request fail that would have succeeded without it.
        let is_final = *runner == Runner::Original
            && !request.may_write()
            && reply.as_error().is_some_and(|it| it.blames_statement());
        match race.failure.take() {
            // If either may have run, the client must be told so.
            Some(earlier) if request.may_have_run(&earlier) && !is_final => call.answer(earlier),
            Some(earlier) if *runner == Runner::Copy && !request.may_have_run(&reply) => call.answer(earlier),
            None if !is_final => {
                race.failure.set(Some(reply.into_owned()));
                race.call.replace(Some(call));
            }
            _ => call.answer(reply),
        }
    }

    fn is_gone(&self) -> bool {
        self.0.call.borrow().as_ref().is_none_or(Call::is_abandoned)
    }
}
