//! The lab's commands. Run them through make, which fetches what they need.

mod bench;
mod beside;
mod chaos;
mod demo;
mod record;
mod soak;
mod up;

use std::process::ExitCode;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Parser)]
enum Command {
    /// Show the main job, and check its outcome
    Demo,
    /// Leave a lab running, and print the environment for kubectl and the AWS CLI
    Up,
    /// Check coexistence with the real managers in LAB_CAPI_MANAGER and LAB_CAPA_MANAGER
    Beside,
    /// Retire nodes under every kind of fault, and count what is lost
    Chaos {
        #[arg(default_value_t = 1000)]
        retirements: usize,
    },
    /// Check that nothing grows over many launch and terminate cycles
    Soak {
        #[arg(default_value_t = 10_000)]
        cycles: usize,
    },
    /// Measure speed and cost
    Bench(bench::Options),
    /// Record what a release offers and stores, into a new folder of tests/released
    Record { folder: std::path::PathBuf },
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let command = Command::parse();
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt()).expect("signals"),
        signal(SignalKind::terminate()).expect("signals"),
    );
    let work = async {
        match command {
            Command::Demo => demo::run().await,
            Command::Up => up::run().await,
            Command::Beside => beside::run().await,
            Command::Chaos { retirements } => chaos::run(retirements).await,
            Command::Soak { cycles } => soak::run(cycles).await,
            Command::Bench(options) => bench::run(options).await,
            Command::Record { folder } => record::run(&folder).await,
        }
    };
    // Dropping the work stops its processes and removes its folders.
    tokio::select! {
        () = work => return ExitCode::SUCCESS,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    eprintln!("\nStopped, and cleaned up.");
    ExitCode::from(130)
}
