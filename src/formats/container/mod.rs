//! From a file's bytes to rows. The kind of file is told by its content, never by its name.

mod json;
mod parquet;
pub mod table;

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::row::Row;
use super::{MAX_ROW_BYTES, Notes, ReadOptions, pattern, too_large};

pub trait Container: Send {
    /// An outer error ends the file. An inner one spoils only its row.
    fn next_row(&mut self) -> Result<Option<(Place, Result<Row>)>>;

    /// Done and total, in any one unit.
    fn progress(&self) -> (u64, u64);
}

/// Where a row begins, counting from 1.
#[derive(Debug, Clone, Copy)]
pub enum Place {
    Line(usize),
    /// In a JSON array, many rows may share a line.
    Item {
        line: usize,
        row: usize,
    },
    Row(usize),
}

impl Place {
    pub fn error(self, cause: anyhow::Error) -> anyhow::Error {
        match self {
            Self::Line(line) => anyhow!("line {line}: {cause:#}"),
            Self::Item { line, row } => anyhow!("line {line}: row {row}: {cause:#}"),
            Self::Row(row) => anyhow!("row {row}: {cause:#}"),
        }
    }
}

/// How much of a file is looked at to tell what it is.
const HEAD_BYTES: usize = 64 << 10;

type Stream = Box<dyn Read + Send>;

pub fn open(path: &Path, options: &ReadOptions, notes: &mut Notes) -> Result<Box<dyn Container>> {
    let file = File::open(path)?;
    let (head, stream) = peek(Box::new(file.try_clone()?))?;
    let stream: Stream = match head[..] {
        [b'P', b'A', b'R', b'1', ..] => return Ok(Box::new(parquet::Parquet::open(file)?)),
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(stream)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Box::new(zstd::Decoder::new(stream)?),
        _ => stream,
    };
    let (head, stream) = peek(stream)?;
    let utf16 = matches!(head[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    let (head, stream) =
        peek(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(stream)))?;
    let head = String::from_utf8_lossy(&head);
    refuse_other_kinds(&head)?;

    let size = file.metadata()?.len();
    let bytes = BufReader::with_capacity(HEAD_BYTES, stream);
    let text = Text { bytes, row: Vec::new(), spent: 0, utf16, file, size };
    // A second line of JSON shows that the first is a bad row, not a table's header.
    if pattern!(r#"^\s*(?:[\[{]|$)|^\s*[^\n"]*\n[\s\[]*\{\s*""#).is_match(&head) {
        Ok(Box::new(json::Json::new(text, &head)))
    } else {
        Ok(Box::new(table::Table::open(text, &head, options, notes)?))
    }
}

/// The start of a stream, and the whole stream again.
fn peek(mut stream: Stream) -> Result<(Vec<u8>, Stream)> {
    let mut head = Vec::new();
    stream.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head).context(UNREADABLE)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(stream))))
}

const UNREADABLE: &str = "the file is damaged, cut short or unreadable";

fn refuse_other_kinds(head: &str) -> Result<()> {
    let cause = match head {
        _ if head.starts_with("PK\x03\x04") => "this is a spreadsheet or a zip archive: save it as CSV, or unpack it",
        _ if head.starts_with("PAR1") => "this Parquet file is compressed as a whole: decompress it first",
        _ if head.starts_with("version https://git-lfs") => "this is a Git LFS pointer, not the data: run git lfs pull",
        _ if pattern!(r"(?i)^\s*<(?:!doctype|html|\?xml)").is_match(head) => "this is a web page or XML, not data",
        _ if head.contains('\0') => {
            "this is not UTF-8 text or Parquet (is it UTF-16 without a byte-order mark?): save it as UTF-8"
        }
        _ => return Ok(()),
    };
    bail!(cause)
}

/// A text file, gathered one row at a time under the size limit.
struct Text {
    bytes: BufReader<Stream>,
    row: Vec<u8>,
    /// Bytes since the last row. Blank space counts, so that an endless run of it is refused too.
    spent: usize,
    utf16: bool,
    /// Shares its position with the handle under `bytes`.
    file: File,
    size: u64,
}

impl Text {
    /// Adds the bytes up to the end that `find_end` reports, or up to the end of the file, and says which it was.
    ///
    /// `find_end` sees each byte once, a chunk at a time, and returns how many of the chunk to take.
    fn read_until(&mut self, mut find_end: impl FnMut(&[u8]) -> Option<usize>) -> Result<bool> {
        loop {
            let chunk = self.bytes.fill_buf().context(UNREADABLE)?;
            let end = find_end(chunk);
            let taken = end.unwrap_or(chunk.len());
            self.row.extend_from_slice(&chunk[..taken]);
            self.bytes.consume(taken);
            self.spend(taken)?;
            if end.is_some() || taken == 0 {
                return Ok(end.is_some());
            }
        }
    }

    /// Adds a line with its end. False at the end of the file.
    fn read_line(&mut self) -> Result<bool> {
        let taken = self.bytes.by_ref().take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut self.row);
        let taken = taken.context(UNREADABLE)?;
        self.spend(taken)?;
        Ok(taken > 0)
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.spent += bytes;
        ensure!(self.spent <= MAX_ROW_BYTES, too_large());
        Ok(())
    }

    fn row_text(&self) -> Result<&str> {
        let text = str::from_utf8(&self.row).ok().context("the text is not valid UTF-8: save the file as UTF-8")?;
        // The decoder marks bad UTF-16 with this character, and has no other way to report it.
        ensure!(!(self.utf16 && text.contains(char::REPLACEMENT_CHARACTER)), "the text is not valid UTF-16");
        Ok(text)
    }

    fn progress(&self) -> (u64, u64) {
        ((&self.file).stream_position().unwrap_or(0).min(self.size), self.size)
    }
}
