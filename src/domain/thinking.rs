//! A reasoning model's `<think>` block. Answers are tried and dropped inside it, so only the reply after it counts.

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

/// Where the reply starts in `text`, in bytes. `None` if the text ends inside a `<think>` block.
///
/// `starts_inside` says that the block was opened before the text, by the prompt. A `</think>` with no opening tag is
/// read the same way, since R1's chat template writes that tag for the model.
pub fn reply_start(text: &str, starts_inside: bool) -> Option<usize> {
    let start = match text.rfind(CLOSE) {
        Some(close) => close + CLOSE.len(),
        None if starts_inside => return None,
        None => 0,
    };
    let reopens = text[start..].contains(OPEN);
    (!reopens).then_some(start)
}

/// Whether a prompt that ends with these parts leaves a `<think>` block open.
pub fn ends_in_thinking<'a>(parts: impl IntoIterator<Item = &'a str>) -> bool {
    parts.into_iter().fold(false, |inside, part| reply_start(part, inside).is_none())
}
