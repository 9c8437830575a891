//! What a drill prints.

use std::collections::BTreeMap;

use crate::check::{RECOVERY, Verdict};
use crate::faults::Kind;
use crate::history::{Area, Fault, History, Micros, SECOND};

/// For stock, during any fault of Redis.
const TARGET_GAP: Micros = SECOND;

pub fn seconds(time: Micros) -> String {
    format!("{:.3} s", time as f64 / SECOND as f64)
}

pub fn progress(n: usize, fault: Fault, settled: Micros, history: &History) {
    let Fault { kind, struck, healed, back } = fault;
    let [struck, healed, back, settled] = [struck, healed, back, settled].map(seconds);
    eprintln!(
        "{n:>4} {kind:<19} {struck} to {healed}, back {back}, settled {settled}; {}",
        operations(history)
    );
}

/// Says whether every gap was within its target.
pub fn print(history: &History, verdict: &Verdict) -> bool {
    let mut kinds = BTreeMap::<Kind, (usize, [Micros; 4])>::new();
    for fault in &history.faults {
        let gap = |area| longest_gap(history, area, fault);
        let times =
            [gap(Area::Stock), gap(Area::Counts), gap(Area::Products), fault.back - fault.healed];
        let (count, longest) = kinds.entry(fault.kind).or_default();
        *count += 1;
        *longest = std::array::from_fn(|n| longest[n].max(times[n]));
    }
    let row = |name: &str, count: &str, [a, b, c, d]: [String; 4], note: &str| {
        println!("{name:<19}{count:>6}{a:>12}{b:>12}{c:>14}{d:>12}{note}");
    };
    println!();
    row(
        "Fault",
        "Times",
        ["Stock gap", "Counts gap", "Products gap", "Back in"].map(Into::into),
        "",
    );
    let mut in_time = true;
    for (kind, (count, longest @ [stock, .., back])) in kinds {
        let missed = (kind.is_of_redis() && stock > TARGET_GAP) || back > RECOVERY;
        in_time &= !missed;
        let note = if missed { "  over target" } else { "" };
        row(&kind.to_string(), &count.to_string(), longest.map(seconds), note);
    }

    println!("\nPromise      Checks  Violations");
    for (promise, findings) in &verdict.0 {
        println!("{promise:<7}{:>12}{:>12}", findings.checks, findings.violations);
    }
    println!();
    for (promise, findings) in &verdict.0 {
        findings.examples.iter().for_each(|example| println!("{promise} violated: {example}"));
    }
    let (faults, violations) = (history.faults.len(), verdict.violations());
    println!("{}, {faults} faults, {violations} violations", operations(history));
    in_time
}

fn operations(history: &History) -> String {
    let (total, [stock, counts, products]) = (history.total_operations(), history.operations);
    format!("{total} operations ({stock} stock, {counts} counts, {products} products)")
}

fn longest_gap(history: &History, area: Area, fault: &Fault) -> Micros {
    let during = |&(of, from, to)| {
        (of == area && from < fault.back && to > fault.struck).then_some(to - from)
    };
    history.gaps.iter().filter_map(during).max().unwrap_or(0)
}
