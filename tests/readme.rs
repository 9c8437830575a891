//! The README's examples work on the demo shop. Those of a load tool that isn't installed are skipped.

use tokio::process::Command;

use crate::support::*;

#[tokio::test]
async fn each_call_and_load_in_the_readme_succeeds() {
    let shop = Shop::new().await;
    assert!(shop.command(&["demo"]).status().await.unwrap().success());
    let api = shop.start().await;
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join(".dev")).unwrap();
    std::os::unix::fs::symlink(
        concat!(env!("CARGO_MANIFEST_DIR"), "/lab"),
        folder.path().join("lab"),
    )
    .unwrap();
    let run = async |line: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).current_dir(&folder).envs([
            ("KEY", KEY),
            ("URL", &api.url),
            ("no_proxy", "*"),
        ]);
        shell.output().await.unwrap()
    };
    // Answers from the API, as successes and failures.
    let answers = async || {
        let metrics = api.get("/metrics").await.is(200);
        let counts = metrics
            .as_str()
            .unwrap()
            .lines()
            .filter(|line| line.contains("seconds_count{method") && !line.contains("/metrics"));
        counts.fold([0; 2], |mut sums, line| {
            sums[usize::from(!line.contains(r#"status="2"#))] +=
                line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
            sums
        })
    };

    let mut ran = 0;
    for line in include_str!("../README.md").lines() {
        let tool = line.split(' ').next().unwrap();
        if !["echo", "curl", "ab", "hey", "wrk"].contains(&tool) {
            continue;
        }
        if !run(&format!("command -v {tool}")).await.status.success() {
            eprintln!("skipped, since {tool} is missing: {line}");
            continue;
        }
        let [before, _] = answers().await;
        let output =
            run(&line.replace("10s", "1s").replace("100000", "300").replace("256", "8")).await;
        let [successes, failures] = answers().await;
        assert!(
            output.status.success() && failures == 0 && (successes > before || tool == "echo"),
            "{line}: {output:?}"
        );
        ran += 1;
    }
    assert!(ran > 3, "curl is needed");
}
