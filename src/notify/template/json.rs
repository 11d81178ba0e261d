//! Keeps a JSON body valid whatever its fields hold, and leaves what the template itself says as it is written.
//!
//! A field's quotes and backslashes pass through the template's functions as stand-ins, and are escaped at the end.

/// From a private-use area, so that no change of case touches them.
const QUOTE: char = '\u{f0022}';
const BACKSLASH: char = '\u{f005c}';

pub fn mask(text: &str) -> String {
    text.replace('"', &QUOTE.to_string())
        .replace('\\', &BACKSLASH.to_string())
}

/// For a function that encodes its argument by itself.
pub fn unmask(text: &str) -> String {
    text.replace(QUOTE, "\"").replace(BACKSLASH, "\\")
}

/// Escapes the stand-ins, and control characters inside strings.
pub fn escape(body: &str) -> String {
    let (mut escaped, mut in_string, mut after_backslash) = (String::new(), false, false);
    for character in body.chars() {
        match character {
            QUOTE => escaped.push_str("\\\""),
            BACKSLASH => escaped.push_str("\\\\"),
            '\n' if in_string => escaped.push_str("\\n"),
            ..' ' if in_string => escaped.push_str(&format!("\\u{:04x}", u32::from(character))),
            _ => escaped.push(character),
        }
        in_string ^= character == '"' && !after_backslash;
        after_backslash = character == '\\' && !after_backslash;
    }
    escaped
}
