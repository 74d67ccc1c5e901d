use std::io::Write;
use std::sync::Arc;

use parquet::data_type::{ByteArrayType, FloatType};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::{import, refused, steps};
use crate::formats::{MAX_NESTING, MAX_ROW_BYTES};

const LINES: &str =
    "{\"problem\":\"Café, \\\"two\\\"\\nlines?\",\"answer\":18.0}\n{\"problem\":\"b]}\",\"answer\":\"-2.5\"}\n";
const TABLE: &str = "problem,answer\n\"Café, \"\"two\"\"\nlines?\",18.0\nb]},-2.5\n";

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(units: impl Iterator<Item = u16>) -> Vec<u8> {
    [0xfeff].into_iter().chain(units).flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let clean = import(LINES, "").unwrap().records;
    assert_eq!((clean[0].problem.as_str(), clean[0].gold.as_deref()), ("Café, \"two\"\nlines?", Some("18")));
    assert_eq!(import(TABLE, "--format csv").unwrap().records, clean);
    let rows: Vec<serde_json::Value> = LINES.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let texts = [
        format!("\u{feff}\r\n{}", LINES.replace('\n', "\r\n \r\n").replace("\\n", "\\r\\n")),
        LINES.replace('\n', "\r"),
        LINES.replace("problem", "Question").replace("answer", "Final Answer"),
        serde_json::to_string(&rows).unwrap(),
        serde_json::to_string_pretty(&rows).unwrap(),
        format!("{:#}\n{:#}", rows[0], rows[1]),
        TABLE.trim_end().to_owned(),
        format!("\u{feff}{}", TABLE.replace('\n', "\r\n")),
        format!("Problem\n\"Week 1, set A\",\n,\n{TABLE},\n\nproblem,answer\n"),
        "sep=;\n PROBLEM ;Answer;\n\"Café, \"\"two\"\"\nlines?\";18,0;\nb]}; -2,5;\n".to_owned(),
        "problem\tanswer\n\"Café, \"\"two\"\"\nlines?\"\t18\nb]}\t'-2.5\n".to_owned(),
    ];
    let (first, second) = LINES.split_at(30);
    let binaries = [
        [gzip(first), gzip(second)].concat(),
        zstd::encode_all(TABLE.as_bytes(), 1).unwrap(),
        utf16(TABLE.encode_utf16()),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain(binaries) {
        let shown = String::from_utf8_lossy(&bytes);
        assert_eq!(import(&bytes, "").expect(&shown).records, clean, "{shown}");
    }
}

#[test]
fn an_error_names_its_line_and_cause() {
    refused(format!("{LINES}\n{{\"problem\": NaN}}"), "", "line 4: not valid JSON: expected value, near");
    refused(format!("My data\n{LINES}"), "", "line 1: not valid JSON");
    refused("[\n{\"problem\":\n\"a\"},\n{\"problem\":\" \"}]", "", "line 4: row 2: `problem` is empty");
    refused("[{\"problem\":\"a\"},\n", "", "line 2: the file ends before its closing `]`");
    refused("[\"a\"]", "", "row 1: expected an object");
    for line_end in ["\n", "\r\n", "\r"] {
        refused(
            format!("{TABLE}\na,b,c\n").replace('\n', line_end),
            "",
            "line 6: the header has 2 cells and this row has 3",
        );
    }
    refused("answer,problem\n1,\"a\n2,b\n", "", "line 2: a quote is not closed");
    refused("answer,problem\n1,\"a\n2,\"b\"\n", "", "line 2: a quote is not closed");
    refused("problem,answer,Answer\na,1,2\n", "", "line 1: two columns are called \"answer\"");
    refused(
        "problem;answer\na;1,250\n",
        "",
        "line 2: `answer`: in a file with semicolons 1,250 could mean 1250 or 1.250",
    );
    refused("text;result\na;1\n", "", "the columns are \"text\", \"result\"; name one with --map problem=COLUMN");
    refused(format!("{TABLE}Total,15.5\n"), "", "line 5: this is a row of totals");
    refused("```json\n[\n {\"problem\": \"a\"}]", "", "line 1: row 1: not valid JSON");
    refused(" \n", "", "the file has no rows");
    refused(b"PK\x03\x04", "", "save it as CSV");
    refused(&gzip(LINES)[..40], "", "cut short");
}

#[test]
fn a_guess_at_a_decimal_mark_is_reported() {
    let read = import("problem;answer\na;1.234,5\nb;1.240\n", "").unwrap();
    let golds: Vec<_> = read.records.iter().filter_map(|record| record.gold.as_deref()).collect();
    assert_eq!(golds, ["1234.5", "1.240"]);
    assert!(read.notes.contains("the comma in 1 gold") && read.notes.contains("the point in 1 gold"), "{}", read.notes);
}

#[test]
fn bytes_that_are_not_text_are_never_replaced() {
    refused(b"problem\nok\ncaf\xe9\n", "", "line 3: the text is not valid UTF-8");
    refused(b"\xef\xbb\xbf{\"problem\":\"caf\xe9\"}", "", "line 1: the text is not valid UTF-8");
    refused(utf16("problem\na".encode_utf16().chain([0xd800, 10])), "", "line 2: the text is not valid UTF-16");
}

#[test]
fn bad_rows_are_skipped_and_counted_on_request() {
    let read = import(format!("{{\"problem\": \"cut\n{LINES}{{\"answer\":1}}\n"), "--skip-bad-rows").unwrap();
    assert_eq!((read.records.len(), read.skipped), (2, 2));
    assert!(read.notes.starts_with("Skipped 2 bad rows.\nSkipped line 1: not valid JSON"), "{}", read.notes);
    refused("{\"text\":1}\n{\"text\":2}", "--skip-bad-rows", "no other row can be read");
}

#[test]
fn input_past_the_limits_is_refused() {
    for (start, filler) in [("{\"problem\":\"", b'a'), ("[{\"problem\":\"", b'a'), ("problem\n\"", b'a'), ("[", b' ')] {
        let mut bytes = start.as_bytes().to_vec();
        bytes.resize(MAX_ROW_BYTES + 100, filler);
        refused(zstd::encode_all(&bytes[..], 1).unwrap(), "--skip-bad-rows", "larger than the limit of 32 MiB");
    }
    let nested = |depth| format!("{{\"problem\":\"a\",\"extra\":{}{}}}", "[".repeat(depth), "]".repeat(depth));
    assert!(import(nested(MAX_NESTING), "").is_ok());
    refused(nested(MAX_NESTING + 1), "", "line 1: the row is nested deeper");
    refused(nested(100_000), "", "line 1: the row is nested deeper");
}

#[test]
fn parquet_gives_lists_bare_text_and_short_floats() {
    let schema = "message row { required binary problem; required float answer;
        required group steps (LIST) { repeated group list { required binary element (UTF8); } } }";
    let (mut bytes, schema) = (Vec::new(), Arc::new(parse_message_type(schema).unwrap()));
    let mut writer = SerializedFileWriter::new(&mut bytes, schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    for index in 0..3 {
        let mut column = group.next_column().unwrap().unwrap();
        let written = match index {
            0 => column.typed::<ByteArrayType>().write_batch(&["A tenth?".into()], None, None),
            1 => column.typed::<FloatType>().write_batch(&[0.1], None, None),
            _ => column.typed::<ByteArrayType>().write_batch(&["a".into(), "b".into()], Some(&[1, 1]), Some(&[0, 1])),
        };
        written.unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    writer.close().unwrap();

    let record = &import(&bytes, "").unwrap().records[0];
    assert_eq!(
        (record.problem.as_str(), record.gold.as_deref(), steps(record)),
        ("A tenth?", Some("0.1"), vec!["a", "b"])
    );
    refused(&bytes[..bytes.len() - 9], "", "the Parquet file is damaged or cut short");
}
