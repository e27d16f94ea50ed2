//! The protocol's primitive types. A read checks the length first, so short input is an ordinary error.

use std::ops::Range;

/// Why a body cannot be read. It never quotes the body, which may hold users' values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

pub type Result<T> = std::result::Result<T, Malformed>;

const TRUNCATED: Malformed = Malformed("the body is shorter than its lengths and flags say");

#[derive(Debug, Clone)]
pub struct Reader<'a> {
    rest: &'a [u8],
    total: usize,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, total: bytes.len() }
    }

    pub fn position(&self) -> usize {
        self.total - self.rest.len()
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Where the field that `read` reads lies in the input, without its length prefix.
    pub fn span<T: AsRef<[u8]>>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Range<usize>> {
        let length = read(self)?.as_ref().len();
        Ok(self.position() - length..self.position())
    }

    pub fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        let (taken, rest) = self.rest.split_at_checked(count).ok_or(TRUNCATED)?;
        self.rest = rest;
        Ok(taken)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(TRUNCATED)?;
        self.rest = rest;
        Ok(*taken)
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn short(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn int(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn long(&mut self) -> Result<i64> {
        self.array().map(i64::from_be_bytes)
    }

    /// An `[int]` that counts something.
    pub fn count(&mut self) -> Result<usize> {
        usize::try_from(self.int()?).map_err(|_| Malformed("a length is negative"))
    }

    pub fn short_bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.short()?;
        self.take(length.into())
    }

    /// Reads a `[bytes]`. Any negative length, which means null or unset, gives `None`.
    pub fn bytes(&mut self) -> Result<Option<&'a [u8]>> {
        usize::try_from(self.int()?).ok().map(|length| self.take(length)).transpose()
    }

    pub fn string(&mut self) -> Result<&'a str> {
        text(self.short_bytes()?)
    }

    pub fn long_string(&mut self) -> Result<&'a str> {
        let length = self.count()?;
        text(self.take(length)?)
    }

    /// Checks a `[long string]`, which for ASCII is quicker than making a `str` of it.
    pub fn long_text(&mut self) -> Result<&'a [u8]> {
        let length = self.count()?;
        let bytes = self.take(length)?;
        if bytes.is_ascii() { Ok(bytes) } else { text(bytes).map(str::as_bytes) }
    }

    pub fn string_list(&mut self) -> Result<Vec<&'a str>> {
        (0..self.short()?).map(|_| self.string()).collect()
    }

    /// Reads a custom payload, and calls `visit` with each key and value.
    pub fn custom_payload(&mut self, mut visit: impl FnMut(&'a str, Option<&'a [u8]>)) -> Result<()> {
        for _ in 0..self.short()? {
            visit(self.string()?, self.bytes()?);
        }
        Ok(())
    }

    pub fn skip_custom_payload(&mut self) -> Result<()> {
        self.custom_payload(|_, _| {})
    }
}

pub fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| Malformed("text is not valid UTF-8"))
}

/// Builds the bodies that the proxy makes itself.
#[derive(Debug, Default)]
pub struct Writer(Vec<u8>);

impl Writer {
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn short(&mut self, value: u16) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn int(&mut self, value: i32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn short_bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.short(bytes.len() as u16).raw(bytes)
    }

    pub fn bytes(&mut self, bytes: Option<&[u8]>) -> &mut Self {
        match bytes {
            Some(bytes) => self.int(bytes.len() as i32).raw(bytes),
            None => self.int(-1),
        }
    }

    /// Text that is too long for a `[string]` is cut, since error messages can quote a client.
    pub fn string(&mut self, text: &str) -> &mut Self {
        self.short_bytes(&text.as_bytes()[..text.floor_char_boundary(u16::MAX.into())])
    }

    pub fn long_string(&mut self, text: &str) -> &mut Self {
        self.bytes(Some(text.as_bytes()))
    }

    pub fn string_list(&mut self, list: &[impl AsRef<str>]) -> &mut Self {
        list.iter().fold(self.short(list.len() as u16), |writer, text| writer.string(text.as_ref()))
    }

    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.0)
    }
}
