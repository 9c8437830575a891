//! The report: one page that loads nothing and runs no script. A cell links to its timeline.

use std::collections::BTreeSet;
use std::fmt::{self, Formatter};
use std::time::Duration;

use crate::outcome::{Span, Verdict};
use crate::rig::Subject;
use crate::runner::{Cell, Results};
use crate::timeline::{Event, Lane};

pub struct Page<'r> {
    pub results: &'r [Results],
    pub servers: &'r str,
    pub took: Duration,
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let cells = self.results.iter().flat_map(|results| &results.cells);
        let (ours, theirs): (Vec<_>, Vec<_>) =
            cells.partition(|cell| cell.row.of == Subject::Stockade);
        let lost = |cells: &[&Cell]| cells.iter().filter(|cell| is_lost(cell)).count();
        write!(
            f,
            include_str!("head.html"),
            style = include_str!("style.css"),
            servers = Text(self.servers),
            took = Span(self.took),
            races = ours.len() + theirs.len(),
            theirs = theirs.len(),
            theirs_lost = lost(&theirs),
            ours = ours.len(),
            ours_lost = lost(&ours),
        )?;
        self.results.iter().try_for_each(|results| section(f, results))?;
        writeln!(f, "</main></body></html>")
    }
}

fn section(f: &mut Formatter, results: &Results) -> fmt::Result {
    let (name, about) = (results.table.name, Text(results.table.about));
    let id = |cell: &Cell| slug(&format!("{name} {} {}", cell.row.name, cell.column.name));
    writeln!(f, r#"<section id="{}"><h2>{name}</h2><p>{about}</p>"#, slug(name))?;
    let columns = format!("--columns: {}", results.table.columns.len());
    write!(f, r#"<div class="card scrolls"><table class="results" style="{columns}">"#)?;
    write!(f, "<thead><tr><td></td>")?;
    for column in results.table.columns {
        write!(f, r#"<th scope="col" title="{}">{}</th>"#, Text(column.about), Text(column.name))?;
    }
    writeln!(f, "</tr></thead><tbody>")?;
    for cells in results.rows() {
        let row = cells[0].row;
        write!(f, r#"<tr><th scope="row" title="{}">{}</th>"#, Text(row.about), Text(row.name))?;
        for cell in cells {
            write!(f, r##"<td><a href="#{}" {}</a></td>"##, id(cell), badge(cell))?;
        }
        writeln!(f, "</tr>")?;
    }
    writeln!(f, "</tbody></table></div>")?;

    let shown_first = results.cells.iter().position(is_lost).unwrap_or(0);
    for (place, cell) in results.cells.iter().enumerate() {
        let class = if place == shown_first { "card race first" } else { "card race" };
        writeln!(f, r#"<article id="{}" class="{class}">"#, id(cell))?;
        timeline(f, cell, name)?;
        writeln!(f, "</article>")?;
    }
    writeln!(f, "</section>")
}

fn timeline(f: &mut Formatter, cell: &Cell, table: &str) -> fmt::Result {
    let Cell { row, column, events, .. } = cell;
    let [recipe, race] = [row.name, column.name].map(Text);
    write!(f, "<header><h3>{recipe} <small>against</small> {race}</h3>")?;
    write!(f, r##"<span {}</span><a href="#{}">Back to the table</a>"##, badge(cell), slug(table))?;
    writeln!(f, "<p>{} {}</p></header>", Text(row.about), Text(column.about))?;

    let mut lanes = BTreeSet::from_iter(events.iter().map(|event| event.lane));
    lanes.remove(&Lane::Lab);
    write!(f, r#"<div class="scrolls"><table class="timeline"><thead><tr><th>ms</th>"#)?;
    lanes.iter().try_for_each(|lane| write!(f, "<th>{lane}</th>"))?;
    writeln!(f, "</tr></thead><tbody>")?;
    for Event { at, lane, tone, text, times } in events {
        let text = Text(text);
        write!(f, "<tr><th>{:.1}</th>", at.as_secs_f64() * 1e3)?;
        if *lane == Lane::Lab {
            write!(
                f,
                r#"<td colspan="{}" class="lab"><div><b>Lab</b> {text}</div></td>"#,
                lanes.len()
            )?;
        } else {
            let times = if *times > 1 { format!(" <b>×{times}</b>") } else { String::new() };
            let event = format!(r#"<span class="{tone}">{text}{times}</span>"#);
            for own in &lanes {
                write!(f, "<td>{}</td>", if own == lane { &event } else { "" })?;
            }
        }
        writeln!(f, "</tr>")?;
    }
    writeln!(f, "</tbody></table></div>")
}

/// The class and the text of an element that shows an outcome.
fn badge(Cell { outcome, .. }: &Cell) -> String {
    format!(r#"class="badge {}">{}"#, outcome.verdict(), Text(&outcome.to_string()))
}

fn is_lost(cell: &Cell) -> bool {
    cell.outcome.verdict() == Verdict::Lost
}

fn slug(name: &str) -> String {
    let words = name.split(|letter: char| !letter.is_ascii_alphanumeric());
    Vec::from_iter(words.filter(|word| !word.is_empty())).join("-").to_lowercase()
}

/// Text that stays text, in an element or a quoted attribute.
struct Text<'t>(&'t str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|letter| match letter {
            '<' | '>' | '&' | '"' => write!(f, "&#{};", u32::from(letter)),
            _ => write!(f, "{letter}"),
        })
    }
}
