//! Files in and out. `docs/formats.md` is the manual.
//!
//! A container (JSON, a table, Parquet) turns bytes into rows, and a schema turns a row into records or back.

mod container;
mod gold;
mod loss;
mod options;
mod reader;
mod row;
mod schema;
#[cfg(test)]
mod tests;
mod value;
mod writer;

pub use container::table::guard;
pub use options::{ImportFormat, Mapping, ReadOptions};
pub use reader::Reader;
pub use writer::{ExportFormat, Writer, Written};

/// The most that one row may take once decompressed, with the blank space before it.
pub const MAX_ROW_BYTES: usize = 32 << 20;

/// How deep lists and objects may nest in a field.
pub const MAX_NESTING: usize = 32;

fn too_large() -> String {
    format!("the row is larger than the limit of {} MiB", MAX_ROW_BYTES >> 20)
}

fn too_deep() -> String {
    format!("the row is nested deeper than the limit of {MAX_NESTING} levels")
}

/// What was dropped or guessed, and how often, in order of first appearance.
#[derive(Debug, Default)]
struct Notes(Vec<(&'static str, usize)>);

impl Notes {
    fn add(&mut self, note: &'static str, count: usize) {
        if count == 0 {
            return;
        }
        match self.0.iter_mut().find(|(known, _)| *known == note) {
            Some((_, total)) => *total += count,
            None => self.0.push((note, count)),
        }
    }

    /// A note holds `#` for its count, and `(s)` where a plural ending goes.
    fn sentences(&self) -> Vec<String> {
        let sentence = |&(note, count): &(&str, usize)| {
            note.replace('#', &count.to_string()).replace("(s)", if count == 1 { "" } else { "s" })
        };
        self.0.iter().map(sentence).collect()
    }
}

/// A pattern written in the source, compiled on first use.
macro_rules! pattern {
    ($source:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($source).expect("a built-in pattern is valid"));
        &*PATTERN
    }};
}
use pattern;
