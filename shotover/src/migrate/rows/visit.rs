//! Reads one page of a span from both clusters, finds the rows that differ, and may fix them.

use super::diff::{Difference, Kind, Tolerance};
use super::pace::Pace;
use super::read::{Page, Reader, Row};
use super::span::Span;
use super::write::{Force, Writer};
use crate::cluster::{BoundStatement, Client};
use crate::migrate::catalog::{Form, Table};
use crate::migrate::records::Tokens;
use crate::migrate::state::Hold;
use crate::seam::HashMap;
use anyhow::Result;
use futures_util::future::{OptionFuture, try_join};
use futures_util::{StreamExt, stream};
use std::cell::OnceCell;
use std::rc::Rc;
use tokio::time::Instant;

/// A partition's rows share a batch until it has this many statements or bytes.
const BATCH_STATEMENTS: usize = 64;
const BATCH_BYTES: usize = 32 << 10;

pub(super) struct Visitor {
    pub table: Rc<Table>,
    /// The leader's and the follower's.
    pub readers: [Reader; 2],
    pub writer: Writer,
    pub follower: Rc<Client>,
    pub pace: Rc<Pace>,
}

#[derive(Clone, Copy)]
pub(super) struct Errand<'a> {
    pub page_rows: usize,
    /// Whether to take the follower for empty, without reading it.
    pub is_blind: bool,
    /// Rows with other tokens are passed over.
    pub only: Option<&'a [Tokens]>,
    pub tolerance: Tolerance,
    pub fix: Option<Force>,
    /// What the reads rely on, if the tokens are held.
    pub hold: Option<&'a Hold>,
}

#[derive(Default)]
pub(super) struct Visit {
    /// What was compared, unless no row of it differs or is in doubt.
    pub doubtful: Vec<Span>,
    /// What is left of the spans, in order.
    pub rest: Vec<Span>,
    pub differences: Vec<(i64, Kind)>,
    /// The tokens of the rows that differ, and of all counters: one that is off by 1 looks equal to a leader whose
    /// next increment has yet to reach the follower.
    pub suspects: Vec<i64>,
    /// Tokens that are all suspect, since they have not been read.
    pub unseen: Option<Tokens>,
    pub needs_hold: bool,
    pub counts: Counts,
}

#[derive(Default, Clone, Copy, PartialEq)]
pub(super) struct Counts {
    /// How many rows the leader has in what was compared.
    pub rows: u64,
    pub differing: u64,
    /// How many of those that differ can be fixed only under a hold.
    pub to_hold: u64,
    /// The most bytes that a row had, on average over a page.
    pub row_bytes: usize,
}

impl Visit {
    /// Stands in for a look at the first `width` of the tokens that found a hold to be needed.
    pub fn unseen(tokens: &Tokens, width: u64) -> Self {
        let (start, end) = tokens.clone().into_inner();
        let last = start.saturating_add_unsigned(width).min(end);
        Self {
            doubtful: vec![Span::Partitions(start..=last)],
            rest: Vec::from_iter((last < end).then(|| Span::Partitions(last + 1..=end))),
            unseen: Some(start..=last),
            needs_hold: true,
            ..Self::default()
        }
    }
}

impl Visitor {
    pub async fn visit_all(&self, spans: &[Span], errand: Errand<'_>) -> Result<Visit> {
        let mut visits =
            stream::iter(spans).map(|span| self.visit(span, errand)).buffered(self.pace.writes_in_flight());
        let (mut all, mut failure) = (Visit::default(), None);
        // No write may be left running, since a hold ends when this does.
        while let Some(visit) = visits.next().await {
            let Ok(visit) = visit.map_err(|error| failure = Some(error)) else { continue };
            all.doubtful.extend(visit.doubtful);
            all.rest.extend(visit.rest);
            all.differences.extend(visit.differences);
            all.suspects.extend(visit.suspects);
            all.needs_hold |= visit.needs_hold;
            all.counts.rows += visit.counts.rows;
            all.counts.differing += visit.counts.differing;
            all.counts.to_hold += visit.counts.to_hold;
            all.counts.row_bytes = all.counts.row_bytes.max(visit.counts.row_bytes);
        }
        failure.map_or(Ok(all), Err)
    }

    async fn visit(&self, span: &Span, errand: Errand<'_>) -> Result<Visit> {
        let (read_at, [leader, follower]) = (Instant::now(), &self.readers);
        let read =
            async |reader: &Reader| self.pace.watch(reader.read(span, errand.page_rows, errand.hold.is_some())).await;
        let other_page = async { OptionFuture::from((!errand.is_blind).then(|| read(follower))).await.transpose() };
        let (page, other_page) = try_join(read(leader), other_page).await?;
        errand.hold.map(Hold::ensure_in_force).transpose()?;
        let pages: [Page; 2] = [page, other_page.unwrap_or_default()];
        let fields = [leader.fields(&pages[0])?, follower.fields(&pages[1])?];
        let keys = [leader.keys(&pages[0], &fields[0]), follower.keys(&pages[1], &fields[1])];
        let cut = span.cut(keys.each_ref(), &self.table);
        let row_bytes = (0..2).map(|side| pages[side].bytes() / keys[side].rows.len().max(1)).max().unwrap_or(0);
        let mut visit = Visit { rest: cut.rest, counts: Counts { row_bytes, ..Counts::default() }, ..Visit::default() };
        let Some((covered, counts)) = cut.covered else { return Ok(visit) };

        let mut pairs =
            pair_up(leader.rows(span, &keys[0].rows[..counts[0]])?, follower.rows(span, &keys[1].rows[..counts[1]])?);
        pairs.retain(|(row, _)| errand.only.is_none_or(|ranges| ranges.iter().any(|it| it.contains(&row.token))));
        visit.counts.rows = pairs.iter().filter(|(row, [own, _])| own.is_some() && !row.is_static).count() as u64;
        let has_counter = self.table.has(&Form::Counter);
        let mut differences = pairs.iter().map(|(row, [own, other])| {
            let cells = [own.map(|it| leader.cells(it)).transpose()?, other.map(|it| follower.cells(it)).transpose()?];
            let difference = Difference::of(&self.table, *row, cells, errand.tolerance);
            if let Some(difference) = &difference {
                visit.differences.push((row.token, difference.kind));
                visit.counts.differing += 1;
                visit.counts.to_hold += u64::from(!difference.may_need_no_hold(&self.table));
            }
            if !errand.is_blind && (has_counter || difference.is_some()) {
                visit.suspects.push(row.token);
            }
            // A row that needs a hold anyway is written just once, under it.
            anyhow::Ok(difference.filter(|it| errand.hold.is_some() || it.may_need_no_hold(&self.table)))
        });
        match errand.fix {
            Some(force) => self.fix(differences.filter_map(Result::transpose), force, read_at).await?,
            None => differences.try_for_each(|difference| difference.map(drop))?,
        }
        visit.needs_hold = has_counter || visit.counts.to_hold > 0;
        visit.doubtful.extend((!visit.suspects.is_empty()).then_some(covered));
        Ok(visit)
    }

    /// Rows are taken apart only as they are sent, so a page needs little more memory than its own bytes.
    async fn fix<'a>(
        &self,
        differences: impl Iterator<Item = Result<Difference<'a>>>,
        force: Force,
        read_at: Instant,
    ) -> Result<()> {
        let (mut differences, failure) = (differences.peekable(), OnceCell::new());
        let batches = std::iter::from_fn(|| {
            let first = differences.next().filter(|_| failure.get().is_none())?;
            Some(first.map(|first| {
                let (token, elapsed) = (first.row.token, read_at.elapsed().as_secs() as i32);
                let mut batch = self.writer.fix(&first, force, elapsed);
                let mut bytes: usize = batch.iter().map(BoundStatement::size).sum();
                while batch.len() < BATCH_STATEMENTS
                    && bytes < BATCH_BYTES
                    && let Some(Ok(next)) = differences.next_if(|it| it.as_ref().is_ok_and(|it| it.row.token == token))
                {
                    let statements = self.writer.fix(&next, force, elapsed);
                    bytes += statements.iter().map(BoundStatement::size).sum::<usize>();
                    batch.extend(statements);
                }
                batch
            }))
        });
        let send = async |batch: Result<Vec<BoundStatement<'_>>>| {
            if let Err(error) = async { self.write(&batch?).await }.await {
                failure.get_or_init(|| error);
            }
        };
        stream::iter(batches).for_each_concurrent(self.pace.writes_in_flight(), send).await;
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// A very large row is sent in parts, in order, as a list's elements need.
    async fn write(&self, mut statements: &[BoundStatement<'_>]) -> Result<()> {
        while !statements.is_empty() {
            let totals = statements.iter().take(4 * BATCH_STATEMENTS).scan(0, |total, statement| {
                *total += statement.size();
                Some(*total)
            });
            let (part, rest) = statements.split_at(totals.take_while(|total| *total <= 2 * BATCH_BYTES).count().max(1));
            self.pace.watch(self.follower.write(part, self.table.has(&Form::Counter))).await?;
            statements = rest;
        }
        Ok(())
    }
}

/// Each key once, with the leader's row and the follower's.
fn pair_up<'a>(own: Vec<Row<'a>>, others: Vec<Row<'a>>) -> Vec<(Row<'a>, [Option<Row<'a>>; 2])> {
    let mut unpaired: HashMap<_, _> = others.iter().map(|row| (row.key, *row)).collect();
    let mut pairs = Vec::from_iter(own.into_iter().map(|row| (row, [Some(row), unpaired.remove(row.key)])));
    pairs.extend(others.into_iter().filter(|row| unpaired.contains_key(row.key)).map(|row| (row, [None, Some(row)])));
    pairs
}
