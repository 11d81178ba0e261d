//! Handling of text that comes from users or AWS.

use std::fmt::Write;

use sha2::{Digest, Sha256};

/// Quotes the start of `text` with control characters escaped.
pub fn brief(text: &str) -> String {
    format!("{:?}", clip(text, 80))
}

/// At most `limit` characters on one line, safe for logs, conditions and terminals.
pub fn line(text: &str, limit: usize) -> String {
    clip(text, limit).replace(char::is_control, " ")
}

/// At most `limit` characters, and no URL's credentials. Every text that we show passes through here.
pub fn clip(text: &str, limit: usize) -> String {
    let text = without_credentials(text);
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

/// A password that is not escaped can hold a slash, so all goes up to the last `@` of the word.
pub fn without_credentials(text: &str) -> String {
    let mut shown = String::new();
    for word in text.split_inclusive(char::is_whitespace) {
        match (word.find("://"), word.rfind('@')) {
            (Some(scheme), Some(at)) if scheme < at => {
                shown.extend([&word[..scheme], "://", &word[at + 1..]])
            }
            _ => shown.push_str(word),
        }
    }
    shown
}

pub fn sha256_hex(data: impl AsRef<[u8]>) -> String {
    hex(Sha256::digest(data))
}

pub fn hex(data: impl AsRef<[u8]>) -> String {
    data.as_ref().iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}

/// A short, stable fingerprint.
pub fn digest(data: impl AsRef<[u8]>) -> String {
    sha256_hex(data)[..10].to_owned()
}

pub fn fnv1a(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_that_is_shown_has_a_urls_credentials() {
        for (text, shown) in [
            (
                "via http://me:pw@proxy:3128/ failed",
                "via http://proxy:3128/ failed",
            ),
            ("\"socks5://me:p/w@x@proxy\"", "\"socks5://proxy\""),
            (
                "see https://example.com, or ask a@b",
                "see https://example.com, or ask a@b",
            ),
        ] {
            assert_eq!(line(text, 100), shown);
        }
        assert_eq!(clip("http://me:password@proxy", 12), "http://proxy");
    }
}
