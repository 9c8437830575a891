//! Short drills, through the binary. They need the whole workspace built, as `./dev test` has it.

use std::process::Command;

/// The exit status, and all that it printed.
fn drill(arguments: &str) -> (Option<i32>, String) {
    let mut drill = Command::new(env!("CARGO_BIN_EXE_stockade-drill"));
    let output = drill.args(arguments.split(' ')).output().unwrap();
    (output.status.code(), String::from_utf8([output.stderr, output.stdout].concat()).unwrap())
}

fn checks(report: &str, promise: &str) -> u64 {
    let row = report.lines().find_map(|line| line.strip_prefix(&format!("{promise}  ")));
    row.unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn drill_finds_every_promise_kept_through_a_fault_of_each_kind() {
    let (status, report) = drill("--busy --seed 1 --operations 15000 --faults 17");
    assert_eq!(status, Some(0), "{report}");
    assert!(report.ends_with(", 17 faults, 0 violations\n"), "{report}");
    // C2 is checked only while the machine keeps up.
    for promise in "S1 S2 S3 S4 S5 S6 S7 S10 C1 C3 C4 P1 P2 P3".split(' ') {
        assert!(checks(&report, promise) > 0, "{promise} wasn't checked: {report}");
    }
}

#[test]
fn drill_catches_the_oversell_and_the_lost_counts_of_the_baseline() {
    let (status, report) =
        drill("--baseline --seed 1 --operations 10000 --faults 3 --only redis-rolled-back");
    assert_eq!(status, Some(1), "{report}");
    for (promise, text) in [("S1 violated", "is oversold"), ("C4 violated", "is short")] {
        let found = report.lines().any(|line| line.starts_with(promise) && line.contains(text));
        assert!(found, "no {promise}: {report}");
    }
}

#[test]
fn drill_refuses_a_fault_that_its_topology_cannot_have() {
    let (status, report) = drill("--topology cluster --only redis-link-cut");
    assert_eq!(status, Some(2));
    assert!(report.contains("redis-link-cut needs a standalone Redis"), "{report}");
}
