//! The command line.

mod asked;
mod check;
mod demo;
mod editor;
mod init;
mod logging;
mod options;
mod preview;
mod run;
mod sample;
mod state;
mod status;
mod test;
mod watch;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use options::Options;
use tokio::signal::unix::{SignalKind, signal};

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
    /// Show what a pipeline would do to records that are in a topic, and write nothing
    Preview(preview::Preview),
    /// Show a running weir's listeners, brokers, step counts, stalled partitions, slot owners and lag
    Status(status::StatusCommand),
    #[command(flatten)]
    State(state::Command),
    /// Print the JSON Schema of proxy.toml, for editors
    Schema,
    /// Print the script that completes weir's commands and flags in a shell
    Completions(editor::Completions),
}

/// Exits with 0 on success, 1 on failure, and 2 for bad usage or config.
pub fn main() -> ExitCode {
    let Cli { command, options } = Cli::parse();
    logging::init(options.log_format, matches!(command, Command::Run(_)));
    let result = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(async {
            match command {
                Command::Run(run) => run.run(&options).await,
                Command::Status(status) => status.run(&options).await,
                Command::State(command) => command.run(&options).await,
                Command::Demo(demo) => demo.run(&options).await,
                Command::Init(init) => init.run(&options).await,
                Command::Check(check) => check.run(&options).await,
                Command::Test(test) => test.run(&options),
                Command::Preview(preview) => preview.run(&options).await,
                Command::Schema => editor::print_schema(),
                Command::Completions(completions) => completions.run(),
            }
        });
        runtime.shutdown_background();
        result
    });
    match result {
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

/// For output that may be piped into `head`, which stops reading early.
fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

/// SIGTERM and SIGINT, which no longer end the process once this exists.
struct StopSignals([tokio::signal::unix::Signal; 2]);

impl StopSignals {
    fn listen() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
