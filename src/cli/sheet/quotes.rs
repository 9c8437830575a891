//! The quoting that a CSV parser forgives, and that would change a name or swallow rows unnoticed.

enum Place {
    BeforeCell,
    Bare,
    Quoted,
    AfterQuote,
}

/// The text without the padding around its quoted cells, and the first line from `first_line` on
/// where a quotation mark isn't closed at the end of its cell.
pub fn tidy(text: &str, delimiter: u8, first_line: u64) -> (String, Option<u64>) {
    let (mut tidy, mut place) = (String::with_capacity(text.len()), Place::BeforeCell);
    let (mut line, mut opened) = (1, 1);
    for c in text.chars() {
        let ends_cell = c == '\n' || c == char::from(delimiter);
        place = match place {
            Place::Quoted if c == '"' => Place::AfterQuote,
            Place::Quoted => Place::Quoted,
            _ if ends_cell => Place::BeforeCell,
            Place::BeforeCell | Place::AfterQuote if c.is_whitespace() => continue,
            Place::BeforeCell if c == '"' => {
                opened = line;
                Place::Quoted
            }
            Place::AfterQuote if c == '"' => Place::Quoted,
            Place::AfterQuote if opened >= first_line => return (tidy, Some(opened)),
            _ => Place::Bare,
        };
        line += u64::from(c == '\n');
        tidy.push(c);
    }
    (tidy, matches!(place, Place::Quoted).then_some(opened))
}
