//! The table of figures and targets, in Markdown.

use std::fmt;

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    /// Worth reaching, and not promised.
    Aim(f64),
    None,
}

#[derive(Default)]
pub struct Report {
    rows: Vec<[String; 6]>,
}

impl Report {
    /// Stockade's figure as a multiple of another's.
    pub fn ratio(
        &mut self,
        work: &str,
        unit: &str,
        ours: f64,
        (other, theirs): (&str, f64),
        target: Target,
    ) {
        let (other, ratio) = (format!("{other}: {}{unit}", figure(theirs)), ours / theirs);
        let [goal, verdict] = judge(ratio, target, "x");
        self.push([work.into(), figure(ours) + unit, other, figure(ratio) + "x", goal, verdict]);
    }

    pub fn value(&mut self, work: &str, unit: &str, ours: f64, target: Target) {
        let [goal, verdict] = judge(ours, target, unit);
        self.push([work.into(), figure(ours) + unit, String::new(), String::new(), goal, verdict]);
    }

    fn push(&mut self, row: [String; 6]) {
        eprintln!("  = {}", row.join(" | "));
        self.rows.push(row);
    }
}

fn judge(measured: f64, target: Target, unit: &str) -> [String; 2] {
    let (words, goal, met) = match target {
        Target::AtLeast(goal) => ("at least", goal, measured >= goal),
        Target::AtMost(goal) => ("at most", goal, measured <= goal),
        Target::Aim(goal) => ("aim", goal, measured >= goal),
        Target::None => return Default::default(),
    };
    [format!("{words} {goal}{unit}"), if met { "yes" } else { "**no**" }.into()]
}

fn figure(number: f64) -> String {
    match number {
        _ if number >= 1000.0 => format!(
            "{},{:03}",
            figure((number.round() / 1000.0).floor()),
            number.round() as u64 % 1000
        ),
        _ if number >= 100.0 || number.fract() == 0.0 => format!("{number:.0}"),
        _ if number >= 10.0 => format!("{number:.1}"),
        _ if number >= 0.1 => format!("{number:.2}"),
        _ => format!("{number:.3}"),
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "| Work | Stockade | Compared with | Ratio | Target | Met |\n|---|--:|---|--:|---|---|"
        )?;
        self.rows.iter().try_for_each(|row| writeln!(f, "| {} |", row.join(" | ")))
    }
}
