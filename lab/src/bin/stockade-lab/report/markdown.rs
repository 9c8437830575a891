//! The tables, in Markdown that lines up in a terminal. A lost race is bold.

use std::fmt;

use crate::outcome::Verdict;
use crate::runner::{Cell, Results};

pub struct Markdown<'r>(pub &'r [Results]);

impl fmt::Display for Markdown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for results in self.0 {
            let names = results.table.columns.iter().map(|column| column.name.to_owned());
            let mut lines =
                vec![Vec::from_iter([results.table.name.to_owned()].into_iter().chain(names))];
            lines.extend(results.rows().map(|cells| {
                [cells[0].row.name.to_owned()].into_iter().chain(cells.iter().map(text)).collect()
            }));
            let width = |column: usize| lines.iter().map(|line| line[column].len()).max();
            let widths: Vec<_> = (0..lines[0].len()).filter_map(width).collect();
            lines.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect());
            writeln!(f, "{}\n", results.table.about)?;
            for line in lines {
                for (text, width) in line.iter().zip(&widths) {
                    write!(f, "| {text:width$} ")?;
                }
                writeln!(f, "|")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

fn text(Cell { outcome, .. }: &Cell) -> String {
    // Eight columns must fit a terminal.
    let text = outcome.to_string().replace("stale ", "");
    if outcome.verdict() == Verdict::Lost { format!("**{text}**") } else { text }
}
