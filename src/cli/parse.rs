//! Reads the command line, and in standalone mode aws-node-termination-handler's variables and flags with it.

use std::ffi::OsString;
use std::path::Path;

use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches};

use super::flags::{Cli, Command};
use crate::nth::{self, Nth, Variables};

/// A switch also takes `=true` and `=false`, as charts and Go programs write it. An empty variable counts as unset.
fn lenient(arg: Arg) -> Arg {
    let empty = arg
        .get_env()
        .and_then(std::env::var_os)
        .is_some_and(|value| value.is_empty());
    let arg = if empty { arg.env(None) } else { arg };
    if !matches!(arg.get_action(), ArgAction::SetTrue) {
        return arg;
    }
    let arg = arg
        .action(ArgAction::Set)
        .value_parser(BoolishValueParser::new())
        .num_args(0..=1)
        .require_equals(true)
        .required(false);
    arg.default_value("false")
        .default_missing_value("true")
        .value_name("BOOL")
        .hide_default_value(true)
        .hide_possible_values(true)
}

pub fn command() -> clap::Command {
    // The last of a repeated flag wins, so that a chart's extra arguments can override its own.
    let relax = |command: clap::Command| command.mut_args(lenient).args_override_self(true);
    let mut command =
        relax(Cli::command()).mut_subcommands(|command| relax(command).mut_subcommands(relax));
    for name in ["run", "doctor", "release"] {
        command = command.mut_subcommand(name, |sub| sub.args(nth::flags()));
    }
    command
}

pub fn parse(arguments: impl Iterator<Item = OsString>) -> Result<Cli, clap::Error> {
    let arguments: Vec<OsString> = arguments.map(nth::normalise).collect();
    let mut command = command();
    let program = arguments.first().map(Path::new).and_then(Path::file_name);
    if program.is_some_and(|name| name == "kubectl-poolwarden") {
        command = command.bin_name("kubectl poolwarden");
    }
    let mut cli = read(command, arguments)?;
    if cli.kubectl.all_namespaces
        && let Some(namespace) = cli.command.namespace()
    {
        *namespace = None;
    }
    Ok(cli)
}

fn read(mut command: clap::Command, mut arguments: Vec<OsString>) -> Result<Cli, clap::Error> {
    let first = command.try_get_matches_from_mut(&arguments)?;
    let standalone = first.subcommand().filter(|(name, matches)| {
        *name != "retire" && matches.try_get_one("standalone").ok().flatten() == Some(&true)
    });
    let invalid = |message: String| clap::Error::raw(ErrorKind::InvalidValue, message);
    let Some((name, matches)) = standalone else {
        let cli = Cli::from_arg_matches(&first)?;
        return match &cli.command {
            Command::Retire(args) if args.force && args.replace_first => Err(invalid(
                "--force waits for nothing, so it cannot go with --replace-first".into(),
            )),
            _ => Ok(cli),
        };
    };
    let variables = Variables::read(matches);
    let is_open = |flag: &str| {
        let mut own = command
            .find_subcommand(name)
            .into_iter()
            .flat_map(clap::Command::get_arguments);
        own.any(|arg| {
            arg.get_long() == Some(flag)
                && matches
                    .value_source(arg.get_id().as_str())
                    .is_none_or(|source| source == ValueSource::DefaultValue)
        })
    };
    arguments.extend(
        variables
            .as_own_flags(is_open)
            .map_err(invalid)?
            .into_iter()
            .map(OsString::from),
    );
    let mut parsed = Cli::from_arg_matches(&command.try_get_matches_from(arguments)?)?;
    let reach = match &mut parsed.command {
        Command::Run(args) => &mut args.reach,
        Command::Release(args) => &mut args.reach,
        Command::Doctor(reach) => reach,
        _ => return Ok(parsed),
    };
    reach.nth = Nth::new(&variables).map_err(invalid)?;
    Ok(parsed)
}
