//! The password file: lines of `host:port:database:user:password`, of which the first match wins.
//!
//! A field that is `*` matches anything, and a backslash escapes the next character.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::keywords::{build_file_error, read_lines};
use crate::error::SourceError;

pub(super) fn find_password(
    path: &Path,
    expected_fields: [&str; 4],
) -> Result<Option<String>, SourceError> {
    let Some(lines) = read_lines(path)? else { return Ok(None) };
    if path
        .metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o077 != 0)
    {
        return Err(build_file_error(path, "others can read it; run chmod 600 on it"));
    }
    Ok(lines
        .iter()
        .filter(|line| !line.starts_with('#'))
        .find_map(|line| match_password_line(line, expected_fields)))
}

fn match_password_line(mut line: &str, expected_fields: [&str; 4]) -> Option<String> {
    for expected in expected_fields {
        let (field, rest) = take_field(line);
        if field != expected && !line.starts_with("*:") {
            return None;
        }
        line = rest?;
    }
    Some(take_field(line).0)
}

/// Returns the first field, unescaped, and the text after its colon.
fn take_field(line: &str) -> (String, Option<&str>) {
    let mut field = String::new();
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            ':' => return (field, Some(chars.as_str())),
            '\\' => field.push(chars.next().unwrap_or(c)),
            _ => field.push(c),
        }
    }
    (field, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_match_with_wildcards_and_escapes() {
        let expected_fields = ["::1", "5432", "shop", "me"];
        assert_eq!(
            match_password_line(r"\:\:1:*:shop:me:a\:b\\:c", expected_fields).as_deref(),
            Some(r"a:b\")
        );
        for mismatched_line in [r"\*:*:*:*:x", "*:*:*:you:x", "*:*:*:me", ""] {
            assert_eq!(
                match_password_line(mismatched_line, expected_fields),
                None,
                "{mismatched_line}"
            );
        }
    }
}
