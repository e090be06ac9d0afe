//! The command line.

mod check;
mod common;
mod demo;
mod editor;
mod forget;
mod init;
mod preview;
mod replay;
mod run;
mod scan;
mod state;
mod status;
mod test;
mod watch;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use common::{Options, logging};

use crate::config::Extensions;
use crate::document::problem::ConfigError;

/// A Kafka proxy that filters, masks and validates records in flight with SQL.
#[derive(Parser)]
#[command(name = "weir", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Serve. With no config file, --bootstrap-servers alone gives a pass-through proxy
    Run(run::Run),
    /// Send sample orders through a filter and a mask, and print them before and after
    Demo(demo::Demo),
    /// Write a first config: a starter, or with --topic a mask and a test for that topic's own columns
    Init(init::Init),
    /// Report every problem of the config, without listening
    Check(check::Check),
    /// Run the config's [[test]] cases, with no broker and no registry
    Test(test::Test),
    /// Show what a pipeline or a view would do to records that are in a topic, and write nothing
    Preview(preview::Preview),
    /// Find personal data and secrets in topics, and say whether the config hides them. Prints no value
    Scan(scan::Scan),
    /// Send a pipeline's dead letters through today's config again, and write those that pass once
    Replay(replay::Replay),
    /// Show a running weir's listeners, brokers, views, step counts, stalled partitions, slot owners and lag
    Status(status::StatusCommand),
    /// Destroy a person's key, so that nobody can decrypt what `encrypt` with `per` has written about them
    Forget(forget::Forget),
    #[command(flatten)]
    State(state::Command),
    /// Print the JSON Schema of proxy.toml, for editors
    Schema,
    /// Print the script that completes weir's commands and flags in a shell
    Completions(editor::Completions),
}

/// Runs weir's whole command line, with a program's own steps and processors.
///
/// The exit code is 0 on success, 1 on failure, and 2 for bad usage or config.
pub fn main(extensions: Extensions) -> ExitCode {
    let Cli { command, mut options } = Cli::parse();
    options.extensions = extensions;
    let log_filter = match command {
        Command::Run(_) => logging::SERVER_FILTER,
        Command::Forget(_) => logging::AUDITED_FILTER,
        _ => logging::COMMAND_FILTER,
    };
    logging::init(options.log_format, log_filter);
    match run_on_runtime(command, &options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<ConfigError>() => {
            eprintln!("{error}");
            ExitCode::from(2)
        }
        Err(error) => {
            eprintln!("weir: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run_on_runtime(command: Command, options: &Options) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command.run(options));
    runtime.shutdown_background();
    result
}

impl Command {
    async fn run(self, options: &Options) -> anyhow::Result<()> {
        match self {
            Self::Run(run) => run.run(options).await,
            Self::Status(status) => status.run(options).await,
            Self::Forget(forget) => forget.run(options).await,
            Self::State(command) => command.run(options).await,
            Self::Demo(demo) => demo.run(options).await,
            Self::Init(init) => init.run(options).await,
            Self::Check(check) => check.run(options).await,
            Self::Test(test) => test.run(options),
            Self::Preview(preview) => preview.run(options).await,
            Self::Scan(scan) => scan.run(options).await,
            Self::Replay(replay) => replay.run(options).await,
            Self::Schema => editor::print_schema(&options.extensions),
            Self::Completions(completions) => completions.run(Cli::command()),
        }
    }
}
