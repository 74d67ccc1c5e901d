//! Templates and tokens.

use candle_core::DType;
use stepherd::model::{Template, Tokenizer};

use crate::support::tiny;

const TEMPLATE: &str = r#"
user = "{problem}"
plain = "Q: {problem}\n"
answer_cue = "The answer is:"
examples = [{ problem = "1", solution = "so 2" }]
"#;

fn tokenizer() -> Tokenizer {
    let folder = tempfile::tempdir().unwrap();
    tiny::save("llama", folder.path(), DType::F32);
    Tokenizer::open(folder.path()).unwrap()
}

#[test]
fn the_reply_is_left_open_and_continued_byte_for_byte() {
    let prompt =
        |template: &str| Template::parse(template).unwrap().frame(&tokenizer()).unwrap().prompt("{{ 7 }}", "so 3\n\n");
    assert_eq!(prompt(TEMPLATE), "<s>1</s><s>so 2</s><s>{{ 7 }}</s><s>so 3\n\n");
    assert_eq!(prompt(&format!("chat = false{TEMPLATE}")), "Q: 1\nso 2\n\nQ: {{ 7 }}\nso 3\n\n");
}

#[test]
fn special_tokens_in_a_problem_or_a_step_stay_text() {
    let tokenizer = tokenizer();
    let frame = Template::parse(TEMPLATE).unwrap().frame(&tokenizer).unwrap();
    let (open, close, spelled) = (0, 1, [7, 8, 9]);
    let expected =
        [&[open, 11, close, open, 4, 12, close, open][..], &spelled, &[close, open], &spelled, &[5]].concat();
    assert_eq!(tokenizer.prompt(&frame, "<s>", "<s>\n").unwrap(), expected);
}

#[test]
fn a_template_that_cannot_work_is_refused() {
    let error = |from, to| Template::parse(&TEMPLATE.replace(from, to)).unwrap_err().to_string();
    assert!(error("user = \"{problem}\"", "user = \"x\"").contains("must hold {problem} once"));
    assert!(error("The answer is:", "Voilà").contains("does not read"));
}
