//! The text of a `JS1:` value: base64 of gzip of JSON.

use std::io::{Read, Write};

use anyhow::{Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::figures::Figures;

const PREFIX: &str = "JS1:";
/// The column takes 65,535 bytes. So does that of slurmdbd's log, which adds a few words to the value.
const MOST_BYTES: usize = 65_000;
const MOST_UNPACKED_BYTES: u64 = 64 << 20;
/// How finely each node's use is given, in turn, until the value fits.
const PARTS: [u64; 3] = [1000, 100, 20];

pub fn encode(figures: &Figures) -> Result<String> {
    ensure!(!figures.nodes.is_empty(), "its records name no node");
    let rounded = PARTS.into_iter().map(|it| pack(&figures.rounded(it)));
    for value in [pack(figures)].into_iter().chain(rounded) {
        let value = value?;
        if value.len() <= MOST_BYTES {
            return Ok(value);
        }
    }
    bail!(
        "even rounded, the figures of its {} nodes pass the {MOST_BYTES} bytes that AdminComment can take",
        figures.nodes.len()
    )
}

pub fn is_ours(comment: &str) -> bool {
    #[derive(Deserialize)]
    struct Marked {
        steptally: Option<IgnoredAny>,
    }
    let marked = || {
        let packed = STANDARD.decode(comment.strip_prefix(PREFIX)?).ok()?;
        let json = GzDecoder::new(&packed[..]).take(MOST_UNPACKED_BYTES);
        serde_json::from_reader::<_, Marked>(std::io::BufReader::new(json)).ok()
    };
    marked().is_some_and(|it| it.steptally.is_some())
}

fn pack(figures: &Figures) -> Result<String> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::best());
    packer.write_all(&serde_json::to_vec(figures)?)?;
    Ok(format!("{PREFIX}{}", STANDARD.encode(packer.finish()?)))
}
