//! The part of `weir check --online` that looks at the views' topics.

use super::Findings;
use crate::config::findings::{Finding, PathSegment};
use crate::config::{Config, ReadAs};
use crate::kafka::Connector;
use crate::views::{ViewProblem, Views};

/// Prints how each view stands and what it needs, and returns the problems that would keep it from being served.
pub(super) async fn check(config: &Config, connector: &Connector) -> Vec<Finding> {
    let views = Views::new(config, connector);
    let mut findings = Vec::new();
    if views.is_empty() {
        return findings;
    }
    for (view, state) in views.inspect().await {
        let (name, topic) = (&view.name, &view.topic);
        println!("the topic of view {name}");
        match state {
            Ok(binding) => println!("  it is there, with {} partition(s)", binding.partitions.len()),
            Err(ViewProblem::NotMade) => println!("  weir will create it"),
            Err(problem @ (ViewProblem::Unchecked(_) | ViewProblem::NoTopic)) => println!("  warning: {problem}"),
            Err(problem) => {
                let mut own = Findings::new("view", name);
                own.add(
                    &[PathSegment::Key("name")],
                    format!("view {name} cannot be served: {problem}"),
                    problem.remedy(),
                );
                findings.extend(own.findings);
            }
        }
        let (on_topic, of_clients) = match view.read_as {
            ReadAs::Client => ("DESCRIBE", format!("{name} and on {topic}")),
            ReadAs::Weir => ("READ", format!("{name} alone")),
        };
        println!("  weir's own login needs {on_topic} on {topic}, and CREATE, ALTER and DESCRIBE_CONFIGS on {name}");
        println!("  its consumers need READ on {of_clients}");
    }
    findings
}
