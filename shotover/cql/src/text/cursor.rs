//! Walks the lexemes of a statement, keeping count of brackets and bind markers on the way.

use super::lexer::{Class, Lexeme, Lexer};

/// A value that is written as one literal or one marker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Term {
    Literal(Lexeme),
    /// `?` has no name, `:name` has. Every marker takes a position, even under a repeated name.
    Marker {
        position: u32,
        name: Option<Lexeme>,
    },
}

#[derive(Clone)]
pub struct Cursor<'t> {
    text: &'t str,
    lexer: Lexer<'t>,
    current: Lexeme,
    /// Only kept up before a `:` or a `<`, whose meaning depends on it.
    previous: Lexeme,
    // The counts below cover the text before `current`.
    markers: u32,
    brackets: usize,
    braces: usize,
    type_brackets: usize,
    deepest: usize,
}

impl<'t> Cursor<'t> {
    #[inline(always)]
    pub fn new(text: &'t str) -> Self {
        let mut lexer = Lexer::new(text);
        let current = lexer.next();
        Self {
            text,
            lexer,
            current,
            previous: Lexeme::default(),
            markers: 0,
            brackets: 0,
            braces: 0,
            type_brackets: 0,
            deepest: 0,
        }
    }

    pub fn current(&self) -> Lexeme {
        self.current
    }

    pub fn at_end(&self) -> bool {
        self.current.is_a(Class::End)
    }

    /// Whether a value that ends here is all of one side of a relation, and not the start of a sum.
    #[inline(always)]
    pub fn at_end_of_relation(&self) -> bool {
        matches!(self.current.class(), Class::Word | Class::Symbol(b';') | Class::End)
    }

    /// How many of `(`, `[` and `{` are open.
    pub fn depth(&self) -> usize {
        self.brackets
    }

    /// How many markers have been passed.
    pub fn markers(&self) -> usize {
        self.markers as usize
    }

    /// The deepest nesting passed so far, the angle brackets of types included.
    pub fn deepest(&self) -> usize {
        self.deepest
    }

    /// Moves on, and returns the lexeme that was current.
    #[inline(always)]
    pub fn advance(&mut self) -> Lexeme {
        let passed = self.current;
        self.step();
        passed
    }

    #[inline(never)]
    fn step(&mut self) {
        if let Class::Symbol(symbol) = self.current.class()
            && !matches!(symbol, b',' | b'.' | b'=' | b'*')
        {
            self.count(symbol);
        }
        let next = self.lexer.next();
        if next.is_a(Class::Symbol(b':')) || next.is_a(Class::Symbol(b'<')) {
            self.previous = self.current;
        }
        self.current = next;
    }

    #[inline(never)]
    fn count(&mut self, symbol: u8) {
        match symbol {
            b'?' => self.markers += 1,
            b':' => self.markers += u32::from(self.colon_starts_marker()),
            b'(' | b'[' | b'{' => {
                self.brackets += 1;
                self.braces += usize::from(symbol == b'{');
                self.deepest = self.deepest.max(self.brackets + self.type_brackets);
            }
            b')' | b']' | b'}' => {
                self.brackets = self.brackets.saturating_sub(1);
                self.braces = self.braces.saturating_sub(usize::from(symbol == b'}'));
            }
            b'<' if self.follows_type_constructor() => {
                self.type_brackets += 1;
                self.deepest = self.deepest.max(self.brackets + self.type_brackets);
            }
            b'>' => self.type_brackets = self.type_brackets.saturating_sub(1),
            _ => {}
        }
    }

    /// Between braces, a colon that follows a value separates it from the next: `{'a': now()}`.
    #[inline(never)]
    fn colon_starts_marker(&self) -> bool {
        let follows_value = match self.previous.class() {
            Class::Symbol(symbol) => matches!(symbol, b')' | b']' | b'}' | b'?'),
            _ => true,
        };
        !(self.braces > 0 && follows_value) && self.lexer.clone().next().is_name()
    }

    #[cold]
    fn follows_type_constructor(&self) -> bool {
        let constructors = ["frozen", "list", "set", "map", "tuple", "vector"];
        constructors.iter().any(|keyword| self.previous.is(self.text, keyword))
    }

    /// Whether the current lexeme is `keyword`, given in lower-case letters.
    #[inline(always)]
    pub fn at(&self, keyword: &str) -> bool {
        self.current.is(self.text, keyword)
    }

    /// Whether the current lexeme is one of `keywords`, which have spaces between them.
    pub fn at_any(&self, keywords: &str) -> bool {
        self.current.is_any(self.text, keywords)
    }

    pub fn at_symbol(&self, symbol: u8) -> bool {
        self.current.is_a(Class::Symbol(symbol))
    }

    #[inline(always)]
    pub fn take(&mut self, keyword: &str) -> bool {
        let found = self.at(keyword);
        if found {
            self.advance();
        }
        found
    }

    pub fn take_symbol(&mut self, symbol: u8) -> bool {
        let found = self.at_symbol(symbol);
        if found {
            self.advance();
        }
        found
    }

    /// Moves past the next `keyword`, or to the end.
    #[inline(always)]
    pub fn skip_past(&mut self, keyword: &str) {
        while !self.at_end() && !self.advance().is(self.text, keyword) {}
    }

    pub fn take_name(&mut self) -> Option<Lexeme> {
        self.current.is_name().then(|| self.advance())
    }

    /// Reads `name` or `keyspace.name`.
    #[inline(always)]
    pub fn take_qualified_name(&mut self) -> (Option<Lexeme>, Option<Lexeme>) {
        let first = self.take_name();
        if self.take_symbol(b'.') { (first, self.take_name()) } else { (None, first) }
    }

    /// Reads a marker or a literal. The caller must check what follows: it may be `+ 1`.
    #[inline(always)]
    pub fn take_term(&mut self) -> Option<Term> {
        let position = self.markers;
        match self.current.class() {
            Class::Symbol(b'?') => {
                self.advance();
                Some(Term::Marker { position, name: None })
            }
            Class::Symbol(b':') => {
                self.advance();
                Some(Term::Marker { position, name: Some(self.take_name()?) })
            }
            Class::String | Class::Integer | Class::Float | Class::Blob | Class::Uuid => {
                Some(Term::Literal(self.advance()))
            }
            _ if self.at("true") || self.at("false") => Some(Term::Literal(self.advance())),
            _ => None,
        }
    }

    /// Reads a term that has a type hint before it, such as `(uuid)?`.
    #[cold]
    pub fn take_hinted_term(&mut self) -> Option<Term> {
        let mut ahead = self.clone();
        let is_hinted = ahead.take_symbol(b'(') && ahead.take_name().is_some() && ahead.take_symbol(b')');
        is_hinted.then(|| ahead.take_term())?.inspect(|_| *self = ahead)
    }

    /// Moves past any semicolons, and says whether the text ends there.
    pub fn take_end(&mut self) -> bool {
        while self.take_symbol(b';') {}
        self.at_end()
    }
}
