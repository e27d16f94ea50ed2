//! Reads typed values from the tree. An unknown key is always a mistake, whatever the type says.

use super::{Content, Mistake, YamlNode, unknown};
use serde::de::{self, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor};
use std::fmt::Display;
use std::slice::Iter;

impl de::Error for Mistake {
    fn custom<T: Display>(message: T) -> Self {
        Self { message: message.to_string(), at: None }
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Self {
        Self::custom(unknown("value", name, known))
    }

    fn missing_field(name: &'static str) -> Self {
        Self::custom(format_args!("the key `{name}` is missing"))
    }
}

impl YamlNode {
    fn is_not(&self, wanted: &str) -> Mistake {
        let found = match &self.content {
            _ if self.is_null() => "nothing".into(),
            Content::Scalar { text, .. } => format!("`{text}`"),
            Content::List(_) => "a list".into(),
            Content::Map(_) => "keys".into(),
        };
        self.mistake(format_args!("expected {wanted}, found {found}"))
    }

    fn boolean(&self) -> Option<bool> {
        match self.text()?.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        }
    }

    /// Reads a whole number. Programs that write YAML or JSON also spell 3000 as `3_000`, `3000.0` and `3e3`.
    fn integer(&self) -> Option<i128> {
        let whole = || self.float().filter(|number| number.fract() == 0.0 && number.abs() < 1e15);
        self.text()?.trim().replace('_', "").parse().ok().or_else(|| whole().map(|number| number as i128))
    }

    fn float(&self) -> Option<f64> {
        self.text()?.trim().parse().ok().filter(|number: &f64| number.is_finite())
    }

    fn seed<'de, S: DeserializeSeed<'de>>(&self, seed: S) -> Result<S::Value, Mistake> {
        seed.deserialize(self).map_err(|mistake| mistake.or_at(self))
    }
}

macro_rules! forward {
    ($($from:ident)* => $to:ident) => {$(
        fn $from<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
            self.$to(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &YamlNode {
    type Error = Mistake;

    forward!(deserialize_i8 deserialize_i16 deserialize_i32 => deserialize_i64);
    forward!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 => deserialize_i64);
    forward!(deserialize_f32 => deserialize_f64);
    forward!(deserialize_char deserialize_string deserialize_identifier => deserialize_str);
    forward!(deserialize_bytes deserialize_byte_buf => deserialize_str);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match &self.content {
            _ if self.is_null() => visitor.visit_unit(),
            Content::Scalar { text, is_plain: true } if text.parse::<bool>().is_ok() => self.deserialize_bool(visitor),
            Content::Scalar { text, is_plain: true } if text.parse::<i128>().is_ok() => self.deserialize_i64(visitor),
            Content::Scalar { is_plain: true, .. } if self.float().is_some() => self.deserialize_f64(visitor),
            Content::Scalar { text, .. } => visitor.visit_str(text),
            Content::List(_) => self.deserialize_seq(visitor),
            Content::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_unit()
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_bool(self.boolean().ok_or_else(|| self.is_not("true or false"))?)
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match self.integer().map(|number| (u64::try_from(number), i64::try_from(number))) {
            Some((Ok(number), _)) => visitor.visit_u64(number),
            Some((_, Ok(number))) => visitor.visit_i64(number),
            _ => Err(self.is_not("a whole number")),
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_f64(self.float().ok_or_else(|| self.is_not("a number"))?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        let text = self.text().filter(|text| !text.is_empty() || !self.is_null());
        visitor.visit_str(text.ok_or_else(|| self.is_not("text"))?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match (&self.content, self.entries().first()) {
            (_, Some((key, _))) => Err(key.mistake(unknown("key", key.text().unwrap_or_default(), &[]))),
            (Content::Map(_), _) => visitor.visit_unit(),
            _ if self.is_null() => visitor.visit_unit(),
            _ => Err(self.is_not("nothing")),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Mistake> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        let mut items = Items(self.items().ok_or_else(|| self.is_not("a list"))?.iter());
        let value = visitor.visit_seq(&mut items)?;
        items.0.next().map_or(Ok(value), |extra| Err(extra.mistake("the list is too long")))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Mistake> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, _: usize, visitor: V) -> Result<V::Value, Mistake> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        if !self.is_null() && !matches!(self.content, Content::Map(_)) {
            return Err(self.is_not("keys"));
        }
        visitor.visit_map(Entries { rest: self.entries().iter(), value: self })
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, keys: &[&str], visitor: V) -> Result<V::Value, Mistake> {
        let mut given = self.entries().iter().map(|(key, _)| (key, key.text().unwrap_or_default()));
        match given.find(|(_, name)| !keys.contains(name)) {
            Some((key, name)) => Err(key.mistake(unknown("key", name, keys))),
            None => self.deserialize_map(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_enum(self)
    }
}

struct Items<'a>(Iter<'a, YamlNode>);

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Mistake;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Mistake> {
        self.0.next().map(|item| item.seed(seed)).transpose()
    }
}

struct Entries<'a> {
    rest: Iter<'a, (YamlNode, YamlNode)>,
    /// The value of the key that was read last.
    value: &'a YamlNode,
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Mistake;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Mistake> {
        let Some((key, value)) = self.rest.next() else { return Ok(None) };
        self.value = value;
        key.seed(seed).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Mistake> {
        self.value.seed(seed)
    }
}

impl<'de> EnumAccess<'de> for &YamlNode {
    type Error = Mistake;
    type Variant = YamlNode;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, YamlNode), Mistake> {
        let (name, value) = self.variant()?;
        Ok((name.seed(seed)?, value))
    }
}

impl<'de> VariantAccess<'de> for YamlNode {
    type Error = Mistake;

    fn unit_variant(self) -> Result<(), Mistake> {
        self.read()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Mistake> {
        self.seed(seed)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Mistake> {
        self.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, keys: &'static [&'static str], visitor: V) -> Result<V::Value, Mistake> {
        self.deserialize_struct("", keys, visitor)
    }
}
