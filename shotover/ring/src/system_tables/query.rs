//! The part of SELECT that the facade can evaluate.

use shotover_cql::text::{Class, Cursor, Term};

/// Bounds the work and memory of one query. The widest of the tables has 20 columns.
pub(super) const MAX_LIST_LENGTH: usize = 256;

pub(super) struct Query<'t> {
    pub text: &'t str,
    pub json: bool,
    pub distinct: bool,
    /// Empty for `*`.
    pub selectors: Vec<Selector>,
    pub relations: Vec<Relation>,
    pub limit: Option<Term>,
    pub allow_filtering: bool,
}

pub(super) struct Selector {
    pub function: Function,
    /// `None` in `count(*)`.
    pub column: Option<String>,
    /// The name of the result column, as a node would give it.
    pub name: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Function {
    Identity,
    Count,
    ToJson,
}

pub(super) struct Relation {
    pub column: String,
    pub allowed: Allowed,
}

pub(super) enum Allowed {
    /// The values of `= a` or `IN (a, b)`.
    Terms(Vec<Term>),
    /// The marker of `IN ?`, which is bound to a list.
    List(Term),
}

/// Whether `text` is a driver's poll for schema agreement: it selects `schema_version`, and otherwise only columns that
/// identify a node. A driver's discovery reads that column too, but along with much else.
pub fn polls_schema_version(text: &str) -> bool {
    Query::parse(text).is_some_and(|query| {
        let mut columns = query.selectors.iter().map(|selector| selector.column.as_deref().unwrap_or_default());
        let names_node =
            |name: &str| matches!(name, "key" | "host_id") || name.ends_with("_address") || name.ends_with("_port");
        query.selectors.iter().all(|selector| selector.function != Function::Count)
            && columns.clone().any(|name| name == "schema_version")
            && columns.all(|name| name == "schema_version" || names_node(name))
    })
}

impl<'t> Query<'t> {
    /// `None` for anything that the facade cannot evaluate, valid CQL or not.
    pub fn parse(text: &'t str) -> Option<Query<'t>> {
        let mut parser = Parser { text, cursor: Cursor::new(text) };
        parser.expect("select")?;
        let json = parser.modifier("json");
        let distinct = parser.modifier("distinct");
        let selectors = match parser.cursor.take_symbol(b'*') {
            true => Vec::new(),
            false => parser.list(Parser::selector, |cursor| cursor.take_symbol(b','))?,
        };
        parser.expect("from")?;
        parser.cursor.take_qualified_name().1?;
        let relations = match parser.cursor.take("where") {
            true => parser.list(Parser::relation, |cursor| cursor.take("and"))?,
            false => Vec::new(),
        };
        let limit = if parser.cursor.take("limit") { Some(parser.cursor.take_term()?) } else { None };
        let allow_filtering = parser.cursor.take("allow");
        if allow_filtering {
            parser.expect("filtering")?;
        }
        let query = Query { text, json, distinct, selectors, relations, limit, allow_filtering };
        parser.cursor.take_end().then_some(query)
    }
}

struct Parser<'t> {
    text: &'t str,
    cursor: Cursor<'t>,
}

impl Parser<'_> {
    fn expect(&mut self, keyword: &str) -> Option<()> {
        self.cursor.take(keyword).then_some(())
    }

    fn expect_symbol(&mut self, symbol: u8) -> Option<()> {
        self.cursor.take_symbol(symbol).then_some(())
    }

    /// Takes JSON or DISTINCT if it is used as a keyword. Neither is reserved: `SELECT json FROM` names a column.
    fn modifier(&mut self, keyword: &str) -> bool {
        let mut ahead = self.cursor.clone();
        let found = ahead.take(keyword) && !(ahead.at("from") || ahead.at("as") || ahead.at_symbol(b','));
        if found {
            self.cursor = ahead;
        }
        found
    }

    fn list<T>(
        &mut self,
        item: impl Fn(&mut Self) -> Option<T>,
        take_separator: impl Fn(&mut Cursor) -> bool,
    ) -> Option<Vec<T>> {
        let mut items = vec![item(self)?];
        while items.len() < MAX_LIST_LENGTH && take_separator(&mut self.cursor) {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn name(&mut self) -> Option<String> {
        let name = self.cursor.take_name().filter(|name| !name.is_reserved(self.text))?;
        Some(name.name(self.text).into_owned())
    }

    fn selector(&mut self) -> Option<Selector> {
        let mut name = self.name()?;
        let is_qualified = name == "system" && self.cursor.take_symbol(b'.');
        if is_qualified {
            name = self.name()?;
        }
        let mut selector = if is_qualified || self.cursor.at_symbol(b'(') {
            self.call(&name)?
        } else {
            Selector { function: Function::Identity, column: Some(name.clone()), name }
        };
        if self.cursor.take("as") {
            selector.name = self.name()?;
        }
        Some(selector)
    }

    fn call(&mut self, name: &str) -> Option<Selector> {
        let function = match name {
            "count" => Function::Count,
            "tojson" | "to_json" => Function::ToJson,
            _ => return None,
        };
        self.expect_symbol(b'(')?;
        let argument = self.cursor.current();
        let counts_rows =
            function == Function::Count && matches!(argument.class(), Class::Symbol(b'*') | Class::Integer);
        let selector = if counts_rows {
            self.cursor.advance();
            Selector { function, column: None, name: "count".into() }
        } else {
            let column = self.name()?;
            Selector { function, name: format!("system.{name}({column})"), column: Some(column) }
        };
        self.expect_symbol(b')').map(|()| selector)
    }

    fn relation(&mut self) -> Option<Relation> {
        let column = self.name()?;
        if self.cursor.take_symbol(b'=') {
            return Some(Relation { column, allowed: Allowed::Terms(vec![self.cursor.take_term()?]) });
        }
        self.expect("in")?;
        if !self.cursor.take_symbol(b'(') {
            let marker = self.cursor.take_term().filter(|term| matches!(term, Term::Marker { .. }))?;
            return Some(Relation { column, allowed: Allowed::List(marker) });
        }
        let terms = match self.cursor.at_symbol(b')') {
            true => Vec::new(),
            false => self.list(|parser| parser.cursor.take_term(), |cursor| cursor.take_symbol(b','))?,
        };
        self.expect_symbol(b')').map(|()| Relation { column, allowed: Allowed::Terms(terms) })
    }
}
