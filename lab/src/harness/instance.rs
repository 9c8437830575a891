//! A running `stockade serve`, or a baseline.

use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::signal;

pub struct Instance {
    /// Where it listens, as `host:port`.
    pub address: String,
    process: Child,
    log: Arc<Mutex<String>>,
}

impl Instance {
    /// A command for a program that was built along with this one. It inherits no setting, and
    /// listens on a free port of loopback.
    pub fn command(program: &str) -> Command {
        let mut command = Command::new(std::env::current_exe().unwrap().with_file_name(program));
        command.env_clear().env("STOCKADE_LISTEN", "127.0.0.1:0");
        command
    }

    /// Returns once it has logged its address.
    pub async fn start(command: &mut Command) -> Self {
        let mut process = command.stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines();
        let log = Arc::new(Mutex::new(String::new()));
        let address = loop {
            let line = lines.next_line().await.unwrap();
            let line = line.unwrap_or_else(|| panic!("it did not start: {}", log.lock()));
            log.lock().extend([&line, "\n"]);
            let entry: serde_json::Value = serde_json::from_str(&line).unwrap_or_default();
            if entry["message"] == "listening" {
                break entry["address"].as_str().unwrap().to_owned();
            }
        };
        let written = log.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                written.lock().extend([&line, "\n"]);
            }
        });
        Self { address, process, log }
    }

    pub fn log(&self) -> String {
        self.log.lock().clone()
    }

    pub fn signal(&self, name: &str) {
        signal(&self.process, name);
    }

    pub async fn exited(&mut self) -> ExitStatus {
        self.process.wait().await.unwrap()
    }

    pub async fn kill(&mut self) {
        self.process.kill().await.unwrap();
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let notable = log.lines().filter(|line| !line.contains(r#""message":"request""#));
            notable.take(40).for_each(|line| eprintln!("{line}"));
        }
    }
}
