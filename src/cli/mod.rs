//! The command line, and the wiring of each command.

mod connect;
mod doctor;
mod find;
mod flags;
mod follow;
mod freeze;
mod output;
mod parse;
mod plan;
mod release;
mod retire;
mod rollout;
mod run;
mod setup;
mod status;
mod values;

use std::process::ExitCode;

use self::flags::{Cli, Command, RolloutCommand};
use crate::k8s::crds;
use crate::model::text::line;

pub fn main() -> ExitCode {
    // With a second provider compiled in by any dependency, rustls could not choose.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let cli = match parse::parse(std::env::args_os()) {
        Ok(cli) => cli,
        Err(error) => return usage(&error),
    };
    // The loops wait on the network, and a node's core count says nothing about this pod's share of it.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build();
    let result = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(dispatch(cli));
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // The report has said why.
        Err(error) if error.is::<plan::Obstructed>() => ExitCode::from(3),
        // What a shell reports for any program that a closed pipe has ended.
        Err(error) if error.is::<output::Unread>() => ExitCode::from(141),
        Err(error) => {
            output::remark(format!("error: {}", line(&format!("{error:#}"), 2000)));
            if error.is::<rollout::Unfinished>() {
                ExitCode::from(3)
            } else {
                ExitCode::FAILURE
            }
        }
    }
}

async fn dispatch(cli: Cli) -> anyhow::Result<()> {
    let cluster = &cli.kubectl.cluster();
    match cli.command {
        Command::Plan(args) => plan::plan(cluster, args).await,
        Command::Run(args) => run::run(cluster, *args).await,
        Command::Release(args) => release::release(cluster, args).await,
        Command::Setup(args) => setup::setup(args).await,
        Command::Doctor(reach) => doctor::doctor(cluster, reach).await,
        Command::Status(args) => status::status(cluster, args).await,
        Command::Retire(args) => retire::retire(cluster, args).await,
        Command::Rollout(RolloutCommand::Status(args)) => rollout::status(cluster, args).await,
        Command::Rollout(RolloutCommand::Restart(args)) => rollout::restart(cluster, args).await,
        Command::Freeze(args) => freeze::freeze(cluster, args).await,
        Command::Thaw(args) => freeze::thaw(cluster, args).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut parse::command(), "poolwarden", &mut script);
            Ok(output::print(script).map(drop)?)
        }
        Command::Crds => Ok(output::print(crds::yaml()?).map(drop)?),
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
    let said = Vec::from_iter(lines.filter(|line| !line.is_empty())).join(" ");
    output::remark(format!("{}; see --help", line(&said, 2000)));
    ExitCode::from(2)
}
