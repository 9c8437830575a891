//! Runs the lab as a user does, and holds the tables that it prints against the theory.

use std::process::Command;

/// A letter for each column. Losses: `T` is stale until the TTL, `E` stale for ever, `O` oversold,
/// `S` stranded, `L` lost and `D` doubled. Others: `f` is never stale, `h` stale until it heals, and
/// `u` never cached again; `b` is stale for under P1's second.
/// `.` is anything but a loss, since whether a stale moment is seen depends
/// on the machine.
const THEORY: &[(&str, &str)] = &[
    // Reader in the gap, slow reader (short, long), two writers, crash, failed delete, dead
    // consumer, change in SQL.
    ("Delete, then write", "TTT.TT.T"),
    ("Write, then delete", ".TT.TT.T"),
    ("Update the cache", ".TTTTT.T"),
    ("Delayed double delete", "..T.TT.T"),
    ("Delete through a queue", ".TT.ThTT"),
    ("Binlog invalidation", ".TT..hT."),
    ("Version script", "....EE.E"),
    ("Version script and delete", ".EEuEE.E"),
    ("Stockade", "bffbbbb."),
    // Crowd, retry, crash, Redis loss.
    ("Read, then write", "O..."),
    ("Bare Lua", ".SSO"),
    ("Lua and a queue", ".S.O"),
    ("Stockade", "...."),
    // Crash before the commit, crash after it, Redis loss.
    ("Take, then add", "L.L"),
    ("Add, then subtract", ".DL"),
    ("Copy the total", "..L"),
    ("Stockade", "..."),
];

fn agrees(cell: &str, theory: char) -> bool {
    let lost = cell.starts_with("**");
    match theory {
        'T' => lost && cell.ends_with(" s**"),
        'E' => lost && cell.contains("for ever"),
        'O' => lost && cell.contains("oversold"),
        'S' => lost && cell.contains("stranded"),
        'L' => lost && cell.contains("lost"),
        'D' => lost && cell.contains("doubled"),
        'f' => cell == "fresh" || cell == "uncached",
        'b' => cell == "fresh" || cell == "uncached" || cell.ends_with(" ms"),
        'u' => cell == "uncached",
        'h' => !lost && cell.ends_with("s"),
        _ => !lost,
    }
}

#[test]
fn each_recipe_fails_where_it_must_and_stockade_nowhere() {
    let folder = tempfile::tempdir().unwrap();
    let report = folder.path().join("lab.html");
    let mut lab = Command::new(env!("CARGO_BIN_EXE_stockade-lab"));
    let output = lab.arg("--report").arg(&report).output().unwrap();
    let [printed, errors] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{printed}{errors}");

    // Of each paragraph, only a table goes on past two lines of heading.
    let rows: Vec<_> = printed.split("\n\n").flat_map(|table| table.lines().skip(2)).collect();
    assert_eq!(rows.len(), THEORY.len(), "{printed}");
    for (row, (name, theory)) in rows.iter().zip(THEORY) {
        let cells: Vec<_> = row.trim_matches('|').split('|').map(str::trim).collect();
        assert_eq!((cells[0], cells.len() - 1), (*name, theory.len()));
        let as_it_must = cells[1..].iter().zip(theory.chars()).all(|(cell, it)| agrees(cell, it));
        assert!(as_it_must, "{name} should be {theory}\n{printed}");
    }

    let page = std::fs::read_to_string(report).unwrap();
    let timelines: Vec<_> = page.split(r#"<table class="timeline">"#).skip(1).collect();
    assert_eq!(timelines.len(), THEORY.iter().map(|(_, theory)| theory.len()).sum::<usize>());
    for timeline in timelines {
        assert!(timeline.contains(r#"class="good""#) || timeline.contains(r#"class="bad""#));
    }
    assert!(!page.contains("src=") && !page.contains("://"), "the report must load nothing");
}
