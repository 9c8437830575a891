//! A running `stockade serve`, with a client for it.

use std::process::ExitStatus;

use stockade_lab::harness;
use tokio::process::Command;

use super::Client;

pub struct Instance {
    pub client: Client,
    process: harness::Instance,
}

impl Instance {
    pub async fn start(command: &mut Command) -> Self {
        let process = harness::Instance::start(command).await;
        Self { client: Client::new(&process.address), process }
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    pub fn signal(&self, name: &str) {
        self.process.signal(name);
    }

    pub async fn exited(&mut self) -> ExitStatus {
        self.process.exited().await
    }

    pub async fn kill(&mut self) {
        self.process.kill().await;
    }
}

impl std::ops::Deref for Instance {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
