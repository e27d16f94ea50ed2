//! Keeps values that were encoded for the leader's column types from being stored as the follower's other types.
//!
//! A sink does that for a prepared statement. Text can have bound values too, and a node only checks their lengths.

use super::outcome::may_pass;
use super::route::SideRoute;
use crate::prepared::Definition;
use crate::seam::HashMap;
use crate::{Request, Response, Statement};
use std::cell::RefCell;
use std::hash::BuildHasher;

const MAX_REMEMBERED: usize = 1000;

/// A hash of a statement's keyspace and text, and of the generations of the two clusters' schemas.
type Question = u64;

/// Whether a statement's markers have the same types on both sides, for those that have been asked about.
#[derive(Default)]
pub(super) struct Markers(RefCell<HashMap<Question, bool>>);

impl Markers {
    /// The error that stands for the follower's response, if it must not get `request`.
    pub async fn refusal(&self, request: &Request, leader: &SideRoute, follower: &SideRoute) -> Option<Response> {
        let has_bare_values = |it: &Statement| it.inner.id().is_none() && it.inner.has_values();
        let [own, other] = [leader, follower].map(|side| side.cluster.as_ref()?.current_snapshot());
        let is_known_alike = |statement: &Statement| {
            statement.targets().all(|target| match (&own, &other, target.keyspace, target.table) {
                (Some(own), Some(other), Some(keyspace), Some(table)) => own.has_same_columns(other, &keyspace, &table),
                _ => false,
            })
        };
        let in_doubt =
            request.statements().filter(|it| request.may_write() && has_bare_values(it) && !is_known_alike(it));
        for statement in in_doubt {
            let generations = [leader, follower].map(|side| side.cluster.as_ref().map(|cluster| cluster.generation()));
            let question =
                self.0.borrow().hasher().hash_one((statement.inner.current_keyspace(), statement.text(), generations));
            let known = self.0.borrow().get(&question).copied();
            let are_alike = match known {
                Some(are_alike) => are_alike,
                None => match ask(request, statement, [leader, follower]).await {
                    Ok(are_alike) => are_alike,
                    Err(failure) => return Some(failure),
                },
            };
            let mut remembered = self.0.borrow_mut();
            if remembered.len() >= MAX_REMEMBERED {
                remembered.clear();
            }
            remembered.insert(question, are_alike);
            if !are_alike {
                return Some(Response::invalid("The statement's markers have other types on Tee's two sides"));
            }
        }
        None
    }
}

/// Prepares the statement on both sides. It fails with an error that may pass.
async fn ask(request: &Request, statement: Statement<'_>, sides: [&SideRoute; 2]) -> Result<bool, Response> {
    let mut inner = request.inner.preparing(&Definition::new(statement.text(), statement.inner.current_keyspace()));
    inner.outlive_client();
    let mut digests = Vec::new();
    for side in sides {
        let response = side.answer(Request { inner: inner.clone() }).await;
        if may_pass(&response) {
            return Err(Response::new(response.into_reply().unrun()));
        }
        digests.extend(response.reply().as_prepared(inner.version()).map(|prepared| prepared.markers_digest));
    }
    Ok(digests.first() == digests.last())
}
