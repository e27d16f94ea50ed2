//! The notations of the protocol specification: `[int]`, `[string]`, `[bytes]` and the rest.

use anyhow::{Context, Result, bail};
use std::net::IpAddr;

/// Appends notations to a body. Calls chain.
pub trait Put {
    fn raw(&mut self, bytes: &[u8]) -> &mut Self;

    fn byte(&mut self, value: u8) -> &mut Self {
        self.raw(&[value])
    }

    fn short(&mut self, value: u16) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    fn int(&mut self, value: i32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    fn long(&mut self, value: i64) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    fn short_bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.short(bytes.len() as u16).raw(bytes)
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.int(bytes.len() as i32).raw(bytes)
    }

    fn string(&mut self, text: &str) -> &mut Self {
        self.short_bytes(text.as_bytes())
    }

    fn long_string(&mut self, text: &str) -> &mut Self {
        self.bytes(text.as_bytes())
    }

    fn string_list(&mut self, list: &[impl AsRef<str>]) -> &mut Self {
        self.short(list.len() as u16);
        list.iter().fold(self, |body, text| body.string(text.as_ref()))
    }
}

impl Put for Vec<u8> {
    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }
}

/// Takes notations off the front of a body.
#[derive(Clone, Debug)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn raw(&mut self, length: usize) -> Result<&'a [u8]> {
        let left = self.0.len();
        self.0.split_off(..length).with_context(|| format!("wanted {length} bytes, {left} left"))
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.raw(N)?.try_into()?)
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

    pub fn short_bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.short()?;
        self.raw(length.into())
    }

    /// `None` is null.
    pub fn bytes(&mut self) -> Result<Option<&'a [u8]>> {
        usize::try_from(self.int()?).ok().map(|length| self.raw(length)).transpose()
    }

    pub fn string(&mut self) -> Result<String> {
        Ok(str::from_utf8(self.short_bytes()?)?.to_owned())
    }

    pub fn long_string(&mut self) -> Result<String> {
        Ok(str::from_utf8(self.bytes()?.context("a null string")?)?.to_owned())
    }

    pub fn string_list(&mut self) -> Result<Vec<String>> {
        self.list(Reader::string)
    }

    pub fn bytes_map(&mut self) -> Result<Vec<(String, Vec<u8>)>> {
        self.list(|map| Ok((map.string()?, map.bytes()?.unwrap_or_default().to_vec())))
    }

    /// A `[short]` count and that many items.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.short()?).map(|_| item(self)).collect()
    }

    /// Reads an item only when its flag says that it is there.
    pub fn when<T>(&mut self, present: bool, item: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        present.then(|| item(self)).transpose()
    }

    pub fn ip(&mut self, length: usize) -> Result<IpAddr> {
        match length {
            4 => self.array::<4>().map(IpAddr::from),
            16 => self.array::<16>().map(IpAddr::from),
            _ => bail!("an address of {length} bytes"),
        }
    }
}
