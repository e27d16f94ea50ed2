//! `${NAME}` and `${NAME:-default}`.
//!
//! They are filled in after parsing, so no variable's value can change the file's structure.

#[derive(Debug, thiserror::Error)]
pub(super) enum VariableError {
    #[error("`${{` has no closing `}}`; write `$${{` for a literal one")]
    Unclosed,
    #[error("`${{{0}}}` is neither ${{NAME}} nor ${{NAME:-default}}")]
    Malformed(String),
    #[error("the environment variable {0} is not set, and has no default")]
    Unset(String),
}

/// Replaces the variables in `text`. As in a shell, a default also stands in for an empty one. `$${` is a literal `${`.
pub(super) fn fill_in(text: &str, look_up: impl Fn(&str) -> Option<String>) -> Result<String, VariableError> {
    let (mut filled, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        filled.push_str(before);
        if before.ends_with('$') {
            filled.push('{');
            rest = after;
            continue;
        }
        let (inside, after) = after.split_once('}').ok_or(VariableError::Unclosed)?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_name || inside.contains("${") {
            return Err(VariableError::Malformed(inside.into()));
        }
        let value = look_up(name).filter(|value| !value.is_empty() || default.is_none());
        let unset = || VariableError::Unset(name.into());
        filled.push_str(value.as_deref().or(default).ok_or_else(unset)?);
        rest = after;
    }
    Ok(filled + rest)
}
