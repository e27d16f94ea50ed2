//! How the readers of a statement get at its bound values.

/// The values that came with a request.
pub trait Bound {
    /// The value of a marker: by `position` or, if the values are named, by `name`, which for `?`
    /// is the column's. `None` if it is null, unset or missing.
    fn value(&self, position: usize, name: &str) -> Option<&[u8]>;
}
