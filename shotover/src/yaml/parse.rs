//! Builds the tree from the parser's events, following aliases and merge keys.

use super::variables::VariableError;
use super::{Content, MAX_BYTES, Mistake, Position, YamlNode};
use crate::seam::{HashMap, HashSet};
use saphyr_parser::{Event, Marker, Parser, ScalarStyle, StrInput};

const MAX_DEPTH: usize = 64;
/// The most values in a file, with aliases expanded. A few lines of aliases can stand for billions of values.
const MAX_VALUES: usize = 200_000;

/// Parses `text` into a tree. `fill_in` is applied to every value, and to no key.
pub(super) fn tree(
    text: &str,
    fill_in: impl Fn(&str) -> Result<String, VariableError>,
) -> Result<YamlNode, Vec<Mistake>> {
    let events = Parser::new_from_str(text);
    let mut reader =
        Reader { events, fill_in, anchors: HashMap::default(), size: Size::default(), mistakes: Vec::new() };
    match reader.document() {
        Ok(root) if reader.mistakes.is_empty() => Ok(root),
        outcome => Err(reader.mistakes.into_iter().chain(outcome.err()).collect()),
    }
}

struct Reader<'t, F> {
    events: Parser<'t, StrInput<'t>>,
    fill_in: F,
    /// Each anchored value by its anchor's id.
    anchors: HashMap<usize, (YamlNode, Size)>,
    size: Size,
    /// The mistakes found so far that did not stop the parsing.
    mistakes: Vec<Mistake>,
}

/// The size of a tree with its aliases expanded, which is what each reader of it walks and copies.
#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
    depth: usize,
}

fn position(marker: &Marker) -> Position {
    Position { line: marker.line(), column: marker.col() + 1 }
}

fn mistake(at: Position, message: impl Into<String>) -> Mistake {
    Mistake { message: message.into(), at: Some(at) }
}

impl<'t, F: Fn(&str) -> Result<String, VariableError>> Reader<'t, F> {
    fn next(&mut self) -> Result<(Event<'t>, Position), Mistake> {
        match self.events.next_event() {
            Some(Ok((event, span))) => Ok((event, position(&span.start))),
            Some(Err(error)) => Err(mistake(position(error.marker()), format!("not valid YAML: {}", error.info()))),
            None => Ok((Event::StreamEnd, Position { line: 1, column: 1 })),
        }
    }

    fn document(&mut self) -> Result<YamlNode, Mistake> {
        let mut root = YamlNode { at: Position { line: 1, column: 1 }, content: Content::null() };
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(root),
                (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
                (event, at) => match self.node(event, at, 0)? {
                    empty if empty.is_null() => {}
                    node if root.is_null() => root = node,
                    _ => return Err(mistake(at, "a second YAML document starts here; the file must hold one")),
                },
            }
        }
    }

    fn node(&mut self, event: Event<'t>, at: Position, depth: usize) -> Result<YamlNode, Mistake> {
        let before = self.size;
        self.size.depth = depth;
        self.grow(at, Size { values: 1, bytes: 0, depth })?;
        let (content, anchor, tag) = match event {
            Event::Alias(anchor) => {
                let (node, size) =
                    self.anchors.get(&anchor).cloned().ok_or(mistake(at, "an alias lies inside its own anchor"))?;
                self.grow(at, Size { depth: before.depth.max(depth + size.depth), ..size })?;
                return Ok(node);
            }
            Event::Scalar(text, style, anchor, tag) => {
                let text = (self.fill_in)(&text).unwrap_or_else(|why| {
                    self.mistakes.push(mistake(at, why.to_string()));
                    String::new()
                });
                self.grow(at, Size { bytes: text.len(), ..Size::default() })?;
                (Content::Scalar { text: text.into(), is_plain: style == ScalarStyle::Plain }, anchor, tag)
            }
            Event::SequenceStart(anchor, tag) => (self.list(depth + 1)?, anchor, tag),
            Event::MappingStart(anchor, tag) => (self.map(depth + 1)?, anchor, tag),
            _ => return Err(mistake(at, "not valid YAML: a value is missing")),
        };
        if let Some(tag) = tag.filter(|tag| !tag.is_yaml_core_schema() && !tag.suffix.is_empty() && tag.suffix != "!") {
            self.mistakes.push(mistake(at, format!("tags are not used; write `{0}:` for `!{0}`", tag.suffix)));
        }
        let node = YamlNode { at, content };
        if anchor != 0 {
            let Size { values, bytes, depth: deepest } = self.size;
            let size = Size { values: values - before.values, bytes: bytes - before.bytes, depth: deepest - depth };
            self.anchors.insert(anchor, (node.clone(), size));
        }
        self.size.depth = self.size.depth.max(before.depth);
        Ok(node)
    }

    fn grow(&mut self, at: Position, by: Size) -> Result<(), Mistake> {
        let Size { values, bytes, depth } = &mut self.size;
        (*values, *bytes, *depth) = (*values + by.values, *bytes + by.bytes, by.depth.max(*depth));
        if *depth > MAX_DEPTH || *values > MAX_VALUES {
            return Err(mistake(at, format!("more than {MAX_DEPTH} levels or {MAX_VALUES} values, counting aliases")));
        }
        if *bytes > MAX_BYTES {
            return Err(mistake(at, format!("more than {} MiB of text, counting aliases", MAX_BYTES >> 20)));
        }
        Ok(())
    }

    fn list(&mut self, depth: usize) -> Result<Content, Mistake> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Content::List(items.into())),
                (event, at) => items.push(self.node(event, at, depth)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Content, Mistake> {
        let (mut entries, mut merged) = (Vec::<(YamlNode, YamlNode)>::new(), Vec::new());
        let mut names = HashSet::default();
        let mut is_new = |key: &YamlNode| names.insert(key.text().map(String::from));
        loop {
            let key = match self.next()? {
                (Event::MappingEnd, _) => break,
                (Event::Scalar(text, ..), at) => {
                    self.grow(at, Size { bytes: text.len(), ..Size::default() })?;
                    YamlNode { at, content: Content::Scalar { text: text.into(), is_plain: false } }
                }
                (_, at) => return Err(mistake(at, "a key must be a name")),
            };
            let (event, at) = self.next()?;
            let value = self.node(event, at, depth)?;
            // The parser places a missing value at whatever comes next.
            let value = if value.is_null() { YamlNode { at: key.at, ..value } } else { value };
            match key.text().unwrap_or_default() {
                "<<" => {
                    let maps = value.items().unwrap_or(std::slice::from_ref(&value));
                    if maps.iter().any(|map| !matches!(map.content, Content::Map(_))) {
                        self.mistakes.push(key.mistake("`<<` merges a map, or a list of maps"));
                    }
                    merged.extend(maps.iter().flat_map(YamlNode::entries).cloned());
                }
                name if !is_new(&key) => self.mistakes.push(key.mistake(format_args!("`{name}` is given twice"))),
                _ => entries.push((key, value)),
            }
        }
        entries.extend(merged.into_iter().filter(|(key, _)| is_new(key)));
        Ok(Content::Map(entries.into()))
    }
}
