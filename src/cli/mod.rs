//! The command line, and the wiring of each command.

mod connect;
mod doctor;
mod find;
mod flags;
mod follow;
mod freeze;
mod parse;
mod plan;
mod release;
mod retire;
mod rollout;
mod run;
mod setup;
mod status;

use std::io::Write;
use std::process::ExitCode;

use self::flags::Command;
use crate::cli::flags::RolloutCommand;
use crate::k8s::crds;
use crate::model::text::line;

pub fn main() -> ExitCode {
    // With a second provider compiled in by any dependency, rustls could not choose.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let command = match parse::parse(std::env::args_os()) {
        Ok(command) => command,
        Err(error) => return usage(&error),
    };
    // The loops wait on the network, and a node's core count says nothing about this pod's share of it.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build();
    let result = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(dispatch(command));
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // The report has said why.
        Err(error) if error.is::<plan::Obstructed>() => ExitCode::from(3),
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {}", line(&format!("{error:#}"), 2000));
            if error.is::<rollout::Unfinished>() {
                ExitCode::from(3)
            } else {
                ExitCode::FAILURE
            }
        }
    }
}

async fn dispatch(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Plan(args) => plan::plan(args).await,
        Command::Run(args) => run::run(*args).await,
        Command::Release(args) => release::release(args).await,
        Command::Setup(args) => setup::setup(args).await,
        Command::Doctor(reach) => doctor::doctor(reach).await,
        Command::Status(args) => status::status(args).await,
        Command::Retire(args) => retire::retire(args).await,
        Command::Rollout(RolloutCommand::Status(args)) => rollout::status(args).await,
        Command::Rollout(RolloutCommand::Restart(args)) => rollout::restart(args).await,
        Command::Freeze(args) => freeze::freeze(args).await,
        Command::Thaw(args) => freeze::thaw(args).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut parse::command(), "poolwarden", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
        Command::Crds => Ok(std::io::stdout().write_all(crds::yaml()?.as_bytes())?),
    }
}

/// Help as it is; a mistake on one line, so that it reads whole in a pod's log.
fn usage(error: &clap::Error) -> ExitCode {
    let text = error.to_string();
    if !text.starts_with("error:") {
        error.exit();
    }
    let lines = text
        .lines()
        .map(str::trim)
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    eprintln!(
        "{}; see --help",
        line(
            &lines
                .filter(|line| !line.is_empty())
                .collect::<Vec<_>>()
                .join(" "),
            2000
        )
    );
    ExitCode::from(2)
}
