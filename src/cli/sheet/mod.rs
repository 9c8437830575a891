//! A file of levels as spreadsheets save it, read into rows or into errors by line. No I/O.

pub mod cell;
mod quotes;

use std::collections::hash_map::Entry;

use csv::{ReaderBuilder, StringRecord, Trim};
use foldhash::HashMap;

use crate::stock::LevelKey;

/// Rows that may come above the header.
const TITLE_ROWS: usize = 50;

#[derive(clap::Args)]
pub struct Columns {
    /// [default: sku, or Shopify's Variant SKU]
    #[arg(long, value_name = "HEADER")]
    sku_column: Option<String>,
    /// [default: on_hand, or Shopify's Variant Inventory Qty]
    #[arg(long, value_name = "HEADER")]
    on_hand_column: Option<String>,
    /// [default: location, if there is one]
    #[arg(long, value_name = "HEADER")]
    location_column: Option<String>,
    /// [default: expected_on_hand, if there is one]
    #[arg(long, value_name = "HEADER")]
    expected_on_hand_column: Option<String>,
    /// [default: expected_version, if there is one]
    #[arg(long, value_name = "HEADER")]
    expected_version_column: Option<String>,
}

pub struct Row {
    pub line: u64,
    pub level: LevelKey,
    pub on_hand: i64,
    pub expected: Option<i64>,
    /// Of `on_hand`, in a row that was exported.
    pub version: Option<i64>,
}

#[derive(Default)]
pub struct Sheet {
    pub rows: Vec<Row>,
    /// By line.
    pub errors: Vec<(u64, String)>,
    pub ignored_columns: Vec<String>,
}

/// Where the SKU, `on_hand`, location, expected `on_hand` and its version are in a row, and their headers.
struct Header {
    places: [Option<usize>; 5],
    names: StringRecord,
}

/// So that `On Hand`, `on-hand` and `on_hand` are one header.
fn plain(header: &str) -> String {
    header.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Each record with the line that it starts on.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (u64, StringRecord)> {
    let mut reader = ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    reader.from_reader(text.as_bytes()).into_records().flatten().map(|record| {
        // A record's position is that of the empty lines before it.
        let (line, byte) = record.position().map_or((0, 0), |at| (at.line(), at.byte() as usize));
        (line + text[byte..].bytes().take_while(|byte| *byte == b'\n').count() as u64, record)
    })
}

impl Columns {
    /// For each column: its flag, the header given with it, and the headers that it otherwise has.
    fn each(&self) -> [(&str, Option<&str>, &[&str]); 5] {
        [
            ("--sku-column", self.sku_column.as_deref(), &["sku", "Variant SKU"]),
            (
                "--on-hand-column",
                self.on_hand_column.as_deref(),
                &["on_hand", "Variant Inventory Qty"],
            ),
            ("--location-column", self.location_column.as_deref(), &["location"]),
            (
                "--expected-on-hand-column",
                self.expected_on_hand_column.as_deref(),
                &["expected_on_hand"],
            ),
            (
                "--expected-version-column",
                self.expected_version_column.as_deref(),
                &["expected_version"],
            ),
        ]
    }

    /// For each column, the cells of a row that could be its header.
    fn find(&self, row: &StringRecord) -> [Vec<usize>; 5] {
        self.each().map(|(_, given, usual)| {
            let wanted: Vec<_> = given
                .map_or(usual.iter().copied().map(plain).collect(), |given| vec![plain(given)]);
            (0..row.len()).filter(|&n| wanted.contains(&plain(&row[n]))).collect()
        })
    }

    fn header(&self, names: StringRecord) -> Result<Header, String> {
        let found = self.find(&names);
        for (n, ((flag, given, usual), found)) in self.each().into_iter().zip(&found).enumerate() {
            let name = given.unwrap_or(usual[0]);
            match found.len() {
                0 if n < 2 || given.is_some() => {
                    let has: String =
                        names.iter().collect::<Vec<_>>().join(", ").chars().take(300).collect();
                    return Err(format!(
                        "no column is headed `{name}`; name it with {flag}. The row has {has:?}"
                    ));
                }
                0 | 1 => {}
                _ => {
                    return Err(format!(
                        "more than one column could be `{name}`; rename one, or use {flag}"
                    ));
                }
            }
        }
        Ok(Header { places: found.map(|found| found.first().copied()), names })
    }
}

pub fn read(file: &[u8], columns: &Columns) -> Sheet {
    let text = encoding_rs::UTF_8.decode(file).0.replace("\r\n", "\n").replace('\r', "\n");
    let failed = |line, why| Sheet { errors: vec![(line, why)], ..Sheet::default() };
    if text.contains('\0') {
        return failed(1, "this is not CSV text; save it as \"CSV UTF-8\"".into());
    }
    // The header is the first row that, split some way, has both the columns that are needed.
    let top = b",;\t|".iter().flat_map(|&by| {
        records(&text, by).take(TITLE_ROWS).map(move |(line, row)| (line, by, row))
    });
    let lacking =
        |row: &StringRecord| columns.find(row)[..2].iter().filter(|found| found.is_empty()).count();
    let best = top.min_by_key(|(line, _, row)| (lacking(row), row.len() == 1, *line));
    let Some((header_line, delimiter, names)) = best else {
        return failed(1, "the file is empty".into());
    };
    let header = match columns.header(names) {
        Ok(header) => header,
        Err(why) => return failed(header_line, why),
    };

    let (text, misquoted) = quotes::tidy(&text, delimiter, header_line);
    let body = || records(&text, delimiter).filter(|(line, _)| *line > header_line);
    // An unquoted 1,000 makes its row longer, which shows only where the rows differ in length.
    let is_ragged = body().any(|(_, record)| record.len() != header.names.len());

    let (mut sheet, mut first_lines, mut has_skus) = (Sheet::default(), HashMap::default(), false);
    sheet.errors.extend(
        misquoted
            .map(|line| (line, "a quotation mark is never closed, or has text after it".into())),
    );
    // Sorting a sheet with its header in it leaves rows above the header.
    let titles = records(&text, delimiter).take_while(|(line, _)| *line < header_line);
    for row in titles.filter_map(|(line, title)| header.row(line, &title).ok()?) {
        let why = format!(
            "this looks like a level, but is above the header on line {header_line}; move or remove it"
        );
        sheet.errors.push((row.line, why));
        has_skus = true;
    }
    for (line, record) in body().take_while(|(line, _)| misquoted.is_none_or(|end| *line < end)) {
        has_skus |= !header.cell(&record, 0).is_empty();
        match header.row(line, &record) {
            Ok(Some(_)) | Err(_)
                if delimiter == b',' && header.has_split_number(&record, is_ragged) =>
            {
                let why = "it is ambiguous: a number like 1,000 may have been split into more cells at its comma; write plain digits, and give every row all its cells";
                sheet.errors.push((line, why.into()));
            }
            Ok(None) => {}
            Ok(Some(row)) => match first_lines.entry(row.level.clone()) {
                Entry::Occupied(first) => {
                    sheet.errors.push((
                        line,
                        format!("{} is listed twice, first on line {}", row.level, first.get()),
                    ));
                }
                Entry::Vacant(place) => {
                    place.insert(line);
                    sheet.rows.push(row);
                }
            },
            Err(why) => sheet.errors.push((line, why)),
        }
    }
    if let [others @ .., last] = &sheet.rows[..]
        && ["total", "totals", "sum", "grandtotal"].contains(&&*plain(last.level.sku.as_str()))
        && others.iter().try_fold(last.on_hand, |left, row| left.checked_sub(row.on_hand))
            == Some(0)
    {
        sheet.errors.push((
            last.line,
            "this looks like a total of the rows above, not a SKU; remove it".into(),
        ));
    }
    if !has_skus && misquoted.is_none() && !sheet.errors.is_empty() {
        let name = header.cell(&header.names, 0);
        return failed(
            header_line,
            format!(
                "the SKU column, `{name}`, is empty in every row; fill it in, or name another with --sku-column"
            ),
        );
    }
    let others = header
        .names
        .iter()
        .enumerate()
        .filter(|(n, name)| !header.places.contains(&Some(*n)) && !name.is_empty());
    sheet.ignored_columns = others.map(|(_, name)| name.into()).collect();
    sheet
}

impl Header {
    fn cell<'r>(&self, record: &'r StringRecord, column: usize) -> &'r str {
        self.places[column].and_then(|place| record.get(place)).unwrap_or_default()
    }

    fn has_split_number(&self, record: &StringRecord, is_ragged: bool) -> bool {
        let next = self.places[1].and_then(|place| record.get(place + 1)).unwrap_or_default();
        let could_be = self.cell(record, 1).len() <= 3 && next.len() == 3 && cell::is_digits(next);
        could_be && (is_ragged || next == "000")
    }

    /// `None` for a row that says nothing about stock.
    fn row(&self, line: u64, record: &StringRecord) -> Result<Option<Row>, String> {
        let [sku, on_hand, location, expected, version] =
            [0, 1, 2, 3, 4].map(|column| self.cell(record, column));
        if sku.is_empty() && on_hand.is_empty() {
            return Ok(None);
        }
        if record.iter().skip(self.names.len()).any(|extra| !extra.is_empty()) {
            return Err(
                "it has more cells than the header; text with a separator in it needs quotes"
                    .into(),
            );
        }
        let named = |column| move |why| format!("{} {why}", self.cell(&self.names, column));
        let given = |text| Some(text).filter(|text: &&str| !text.is_empty());
        let sku = cell::name(sku).map_err(named(0))?;
        Ok(Some(Row {
            line,
            level: LevelKey::new(
                sku,
                given(location).map(cell::name).transpose().map_err(named(2))?,
            ),
            on_hand: cell::units(on_hand).map_err(named(1))?,
            expected: given(expected).map(cell::units).transpose().map_err(named(3))?,
            version: given(version).map(cell::units).transpose().map_err(named(4))?,
        }))
    }
}
