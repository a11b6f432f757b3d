//! Parses libpq's two formats of a connection string into keywords and values.
//!
//! ```text
//! postgres[ql]://[user[:password]@][host][:port][,...][/dbname][?keyword=value[&...]]
//! keyword = value keyword = 'a \'quoted\' value'
//! ```
//!
//! No error includes a value: in a malformed string, any value may be part of the password.

use super::keywords::{Keywords, insert_keyword, is_known_keyword};
use crate::error::SourceError;

pub(super) fn parse(text: &str) -> Result<Keywords, SourceError> {
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.contains('\0') {
        return Err(build_malformed_error("it contains a NUL character"));
    }
    match text.strip_prefix("postgresql://").or_else(|| text.strip_prefix("postgres://")) {
        Some(url) => parse_url(url),
        None => parse_keywords(text),
    }
}

pub(super) fn build_malformed_error(reason: &str) -> SourceError {
    SourceError::new_configuration_error(
        format!("`source` is malformed: {reason}"),
        "write postgres://user:password@host:5432/database, percent-encoding any / ? @ % in the \
         password, or host=… dbname=… user=… password='…'",
    )
}

fn parse_keywords(mut text: &str) -> Result<Keywords, SourceError> {
    let mut keywords = Keywords::new();
    while !text.is_empty() {
        let is_keyword = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let (keyword, rest) = (text.split_once('='))
            .filter(|(keyword, _)| is_keyword(keyword.trim_end()))
            .ok_or_else(|| {
                build_malformed_error("it is neither a postgres:// URL nor keyword=value pairs")
            })?;
        let (value, rest) = take_value(rest.trim_start())?;
        insert_keyword(&mut keywords, keyword.trim_end(), value);
        text = rest.trim_start();
    }
    Ok(keywords)
}

fn take_value(text: &str) -> Result<(String, &str), SourceError> {
    let quoted_text = text.strip_prefix('\'');
    let mut chars = quoted_text.unwrap_or(text).chars();
    let mut value = String::new();
    loop {
        match chars.next() {
            Some('\\') => value.extend(chars.next()),
            Some('\'') if quoted_text.is_some() => break,
            Some(c) if quoted_text.is_some() || !c.is_ascii_whitespace() => value.push(c),
            None if quoted_text.is_some() => {
                return Err(build_malformed_error("a quoted value does not end"));
            }
            _ => break,
        }
    }
    Ok((value, chars.as_str()))
}

fn parse_url(url: &str) -> Result<Keywords, SourceError> {
    let before_path = &url[..url.find('/').unwrap_or(url.len())];
    let (credentials, rest) = match before_path.rfind('@') {
        // In `host?user=me@tenant` the @ belongs to the query.
        Some(at_sign_index) if !is_in_query_string(&url[..at_sign_index]) => {
            (&url[..at_sign_index], &url[at_sign_index + 1..])
        }
        _ => ("", url),
    };
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (addresses, database) = rest.split_once('/').unwrap_or((rest, ""));
    if database.contains('@') {
        return Err(build_malformed_error("there is an @ after the first /"));
    }
    let (hosts, ports): (Vec<_>, Vec<_>) =
        addresses.split(',').map(split_address).collect::<Result<_, _>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));

    let mut keywords = Keywords::new();
    let names = ["user", "password", "host", "port", "dbname"];
    for (keyword, value) in names.into_iter().zip([user, password, &hosts, &ports, database]) {
        if !value.is_empty() {
            keywords.insert(keyword.to_owned(), decode_percent_escapes(value)?);
        }
    }
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair
            .split_once('=')
            .ok_or_else(|| build_malformed_error("a query parameter has no ="))?
        {
            ("ssl", "true") => insert_keyword(&mut keywords, "sslmode", "require".to_owned()),
            (keyword, value) => insert_keyword(
                &mut keywords,
                &decode_percent_escapes(keyword)?,
                decode_percent_escapes(value)?,
            ),
        }
    }
    Ok(keywords)
}

fn is_in_query_string(prefix: &str) -> bool {
    let keyword = prefix.split_once('?').and_then(|(_, query)| query.split_once('='));
    keyword.is_some_and(|(keyword, _)| is_known_keyword(keyword))
}

fn split_address(address: &str) -> Result<(&str, &str), SourceError> {
    let Some(bracketed_address) = address.strip_prefix('[') else {
        return Ok(address.split_once(':').unwrap_or((address, "")));
    };
    (bracketed_address.split_once("]:"))
        .or_else(|| Some((bracketed_address.strip_suffix(']')?, "")))
        .ok_or_else(|| build_malformed_error("an IPv6 address lacks its ]"))
}

fn decode_percent_escapes(text: &str) -> Result<String, SourceError> {
    let is_escape =
        |suffix: &str| suffix.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    (percent_encoding::percent_decode_str(text).decode_utf8().ok())
        .filter(|decoded| text.split('%').skip(1).all(is_escape) && !decoded.contains('\0'))
        .map(Into::into)
        .ok_or_else(|| build_malformed_error("a % does not begin a valid escape"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_and_format(text: &str) -> String {
        parse(text).unwrap().iter().map(|(keyword, value)| format!("{keyword}={value};")).collect()
    }

    #[test]
    fn urls_parse_as_in_libpq() {
        assert_eq!(parse_and_format("postgres://"), "");
        assert_eq!(
            parse_and_format("postgresql://me:p%2F?@a:1,[::1],b:3/my%20db?ssl=true\r\n"),
            "dbname=my db;host=a,::1,b;password=p/?;port=1,,3;sslmode=require;user=me;"
        );
        assert_eq!(parse_and_format("postgres://%2Frun%2Fpg/db"), "dbname=db;host=/run/pg;");
        assert_eq!(
            parse_and_format("postgres://a:1?user=me@tenant&host=b"),
            "host=b;port=1;user=me@tenant;"
        );
    }

    #[test]
    fn keywords_parse_as_in_libpq() {
        assert_eq!(
            parse_and_format(r"host = a  password='it\'s \\ x'user=b\ c dbname=''"),
            r"dbname=;host=a;password=it's \ x;user=b c;"
        );
    }

    #[test]
    fn parse_errors_omit_the_password() {
        for text in [
            "postgres://me:1/secret@host/db",
            "postgres://me:secret%zz@host/db",
            "password=top secret",
            "password='secret",
            "mysql://me:secret@host/db?a=b",
        ] {
            assert!(
                !parse(text).unwrap_err().to_diagnostic().to_string().contains("secret"),
                "{text}"
            );
        }
    }
}
