//! Text that users control. Any bytes may be a name, and none may act on a terminal or a log.

use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};

/// A process's name as the kernel keeps it: up to 15 bytes of anything but NUL.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(from = "StoredName", into = "StoredName")]
pub struct Name([u8; 15]);

/// A name in JSON: text where it is UTF-8, and otherwise its bytes.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredName {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<Name> for StoredName {
    fn from(name: Name) -> Self {
        String::from_utf8(name.as_bytes().into())
            .map_or_else(|it| Self::Bytes(it.into_bytes()), Self::Text)
    }
}

impl From<StoredName> for Name {
    fn from(stored: StoredName) -> Self {
        match stored {
            StoredName::Text(text) => Self::new(text.as_bytes()),
            StoredName::Bytes(bytes) => Self::new(&bytes),
        }
    }
}

impl Name {
    pub fn new(bytes: &[u8]) -> Self {
        let mut name = Self::default();
        for (slot, byte) in name.0.iter_mut().zip(bytes) {
            *slot = *byte;
        }
        name
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.split(|byte| *byte == 0).next().unwrap_or_default()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&escape(self.as_bytes()))
    }
}

/// Printable text from which the bytes can be recovered: `\xNN` and `\\` are the only escapes.
pub fn escape(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text += &printable(&chunk.valid().replace('\\', r"\\"));
        push_hex(&mut text, chunk.invalid());
    }
    text
}

/// Leaves escaped text as it is, so views apply it to all that they read from a record.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let moves_text = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || moves_text {
            push_hex(&mut safe, c.encode_utf8(&mut [0; 4]).as_bytes());
        } else {
            safe.push(c);
        }
    }
    safe
}

fn push_hex(text: &mut String, bytes: &[u8]) {
    for byte in bytes {
        let _ = write!(text, "\\x{byte:02x}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_names_stay_text() {
        assert_eq!(Name::new(b"a) Z 1 (b").to_string(), "a) Z 1 (b");
        assert_eq!(escape(b"a\nb\xff\xfe"), r"a\x0ab\xff\xfe");
        assert_eq!(escape(b"\x1b[2J\\"), r"\x1b[2J\\");
        assert_eq!(escape("größe\u{202e}".as_bytes()), r"größe\xe2\x80\xae");
    }

    #[test]
    fn escaped_text_passes_through_views_unchanged() {
        let escaped = escape(b"\\\x07\xc3");
        assert_eq!(printable(&escaped), escaped);
    }
}
