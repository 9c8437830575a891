//! One cell of a spreadsheet: keeping its text from being run or rounded, and reading it back.

use std::borrow::Cow;

use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;

use crate::value::{Id, Units};

/// Leads with an apostrophe the text that a spreadsheet would run as a formula or change as a number,
/// or that an import would take for damaged or padded.
pub fn guard(text: &str) -> Cow<'_, str> {
    if needs_guard(text) { format!("'{text}").into() } else { text.into() }
}

fn needs_guard(text: &str) -> bool {
    // So that a name that starts with apostrophes of its own keeps them.
    let text = text.trim_start_matches('\'');
    let survives = is_digits(text) && text.len() < 12 && (text == "0" || !text.starts_with('0'));
    let is_number = text.starts_with(|c: char| c.is_ascii_digit() || c == '.')
        && text.replace(',', ".").parse::<f64>().is_ok();
    text.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || (is_number && !survives)
        || damage(text).is_some()
        || text.trim_matches(is_padding) != text
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// As a spreadsheet shows a long number, having lost its last digits.
fn is_scientific(text: &str) -> bool {
    text.split_once("E+").or(text.split_once("e+")).is_some_and(|(digits, exponent)| {
        is_digits(&digits.replacen(['.', ','], "", 1)) && is_digits(exponent)
    })
}

/// Text pasted from a web page often brings the last two along.
fn is_padding(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}')
}

/// What has happened to a name on its way, by the look of it.
fn damage(text: &str) -> Option<&'static str> {
    if text.contains(char::REPLACEMENT_CHARACTER) {
        Some("is not UTF-8; save the file as \"CSV UTF-8\"")
    } else if is_scientific(text) {
        Some(
            "is a long number that a spreadsheet has rounded to scientific notation; format the column as text, and enter it again",
        )
    } else {
        ["#N/A", "#REF!", "#NAME?", "#VALUE!"].contains(&text).then_some("is a formula's error")
    }
}

pub fn name(text: &str) -> Result<Id, String> {
    let guarded = text.strip_prefix('\'').filter(|rest| needs_guard(rest));
    let bare = guarded.unwrap_or(text.trim_matches(is_padding));
    if bare.is_empty() {
        return Err("is empty".into());
    }
    if let (None, Some(why)) = (guarded, damage(bare)) {
        return Err(format!("{bare:?} {why}"));
    }
    Id::parse(bare).map_err(|why| format!("{:?} {why}", bare.chars().take(40).collect::<String>()))
}

/// What someone who typed this name may have meant instead.
pub fn spellings(name: &Id) -> impl Iterator<Item = Id> {
    let plain: String = name.as_str().trim_end_matches('.').nfkc().collect();
    let all = [plain.to_lowercase(), plain.to_uppercase(), name.as_str().nfc().collect(), plain];
    all.into_iter()
        .unique()
        .filter_map(|text| Id::parse(&text).ok())
        .filter(move |other| other != name)
}

pub fn units(text: &str) -> Result<i64, String> {
    let text = text.trim_matches(is_padding);
    if text.is_empty() {
        return Err("is empty".into());
    }
    let groups: Vec<_> =
        text.split(|c: char| matches!(c, '.' | ',' | '\'' | '’') || c.is_whitespace()).collect();
    let marks: Vec<_> = text.chars().filter(|c| !c.is_ascii_digit()).collect();
    let is_point = |mark: &char| matches!(mark, '.' | ',');
    let last = groups[groups.len() - 1];
    if let [mark] = marks[..]
        && is_point(&mark)
        && last.len() == 3
        && !groups[0].starts_with('0')
        && (1..=3).contains(&groups[0].len())
    {
        return Err(format!(
            "`{text}` is ambiguous: `{mark}` may be a thousands separator or a decimal mark; write plain digits"
        ));
    }
    // A point that comes last, and only there, has decimals after it.
    let has_decimals =
        marks.split_last().is_some_and(|(mark, others)| is_point(mark) && !others.contains(mark));
    let whole = &groups[..groups.len() - usize::from(has_decimals)];
    let is_whole = groups.iter().all(|group| is_digits(group))
        && whole[1..].iter().all(|group| group.len() == 3)
        && (!has_decimals || last.bytes().all(|digit| digit == b'0'));
    let digits = if is_whole { whole.concat() } else { String::new() };
    digits.parse().map(Units::get).map_err(|why| format!("{text:?} {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_read_only_if_it_can_mean_one_thing() {
        for (text, number) in [
            ("12", 12),
            ("12.0", 12),
            ("12,00", 12),
            ("0.000", 0),
            ("1 200", 1200),
            ("1'200", 1200),
            ("1,200.00", 1200),
            ("1.200.000", 1_200_000),
        ] {
            assert_eq!(units(text), Ok(number), "{text}");
        }
        for text in ["1,000", "1.000", "12,500"] {
            assert!(units(text).unwrap_err().contains("ambiguous"), "{text}");
        }
        for text in ["-1", "1.5", "1 2", "1,2,3", "1E+3", "ten", "1.", ".0", "9007199254740992"] {
            assert!(units(text).unwrap_err().contains("whole number"), "{text}");
        }
    }

    #[test]
    fn a_guarded_name_reads_back_as_it_was() {
        for text in [
            "=1+1",
            "'=1+1",
            "''@a",
            "-5",
            "007",
            "4006381333931",
            "1.2E+11",
            "1.50",
            "'mug",
            "42",
            "#N/A",
            "a\u{fffd}",
            "a\u{200b}",
        ] {
            assert_eq!(name(&guard(text)).unwrap().as_str(), text);
        }
        assert_eq!(["=1+1", "007", "42", "mug"].map(guard), ["'=1+1", "'007", "42", "mug"]);
    }
}
