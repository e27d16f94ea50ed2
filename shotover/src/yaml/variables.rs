//! `${NAME}` and `${NAME:-default}`.
//!
//! They are filled in after parsing, so no variable's value can change the file's structure.

/// As in a shell, the default also stands in for an empty variable. `$${` is a literal `${`.
pub(super) fn fill_in(text: &str, look_up: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let (mut filled, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        filled.push_str(before);
        if before.ends_with('$') {
            filled.push('{');
            rest = after;
            continue;
        }
        let (inside, after) = after.split_once('}').ok_or("`${` has no closing `}`; write `$${` for a literal one")?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_name || inside.contains("${") {
            return Err(format!("`${{{inside}}}` is neither ${{NAME}} nor ${{NAME:-default}}"));
        }
        let value = look_up(name).filter(|value| !value.is_empty() || default.is_none());
        let unset = || format!("the environment variable {name} is not set, and has no default");
        filled.push_str(value.as_deref().or(default).ok_or_else(unset)?);
        rest = after;
    }
    Ok(filled + rest)
}
