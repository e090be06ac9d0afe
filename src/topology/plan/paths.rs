//! Takes a topology's graph apart into paths: from a source or a stateful node, through steps, to a sink or the next
//! stateful node. Each path is compiled as one pipeline.

use crate::config::{NodeKind, TopologyConfig};
use crate::engine::step::StepConfig;

/// Nodes are named by their indexes in the config.
#[derive(Debug, Clone)]
pub struct Path {
    pub start: usize,
    pub end: usize,
    /// The side of the operator at its end through which it comes.
    pub side: u8,
    /// Each step's node, and its index in that.
    pub steps: Vec<(usize, usize)>,
}

/// A node, and perhaps one of its steps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Location {
    pub node: usize,
    pub step: Option<usize>,
}

impl Path {
    pub fn all(config: &TopologyConfig) -> Vec<Self> {
        // For each node, the paths that leave it.
        let mut outgoing = Vec::<Vec<Self>>::new();
        let mut complete = Vec::new();
        for (index, node) in config.nodes.iter().enumerate() {
            let own_steps = (0..node.steps.len()).map(|step| (index, step));
            let runs_steps_on_output = node.has_sides() || node.source().is_some();
            let mut incoming = Vec::new();
            for (side, parent) in node.parents.iter().enumerate() {
                for path in &outgoing[*parent] {
                    let mut path = Self { end: index, side: 0, ..path.clone() };
                    if runs_steps_on_output {
                        path.side = side as u8;
                    } else {
                        path.steps.extend(own_steps.clone());
                    }
                    incoming.push(path);
                }
            }
            if let NodeKind::Steps = node.kind {
                outgoing.push(incoming);
                continue;
            }
            complete.extend(incoming);
            let steps = own_steps.filter(|_| runs_steps_on_output).collect();
            outgoing.push(vec![Self { start: index, end: index, side: 0, steps }]);
        }
        complete
    }

    pub fn step_configs(&self, config: &TopologyConfig) -> Vec<StepConfig> {
        self.steps.iter().map(|(node, step)| config.nodes[*node].steps[*step].clone()).collect()
    }

    /// Returns where a step of the path's pipeline is in the config. What follows the steps belongs to the end.
    pub fn location(&self, step: usize) -> Location {
        match self.steps.get(step) {
            Some((node, step)) => Location { node: *node, step: Some(*step) },
            None => Location::node(self.end),
        }
    }

    /// Returns whether both paths come to the same location at `step`, through the same steps.
    pub fn is_same_until(&self, other: &Self, step: usize) -> bool {
        self.location(step) == other.location(step) && self.steps.iter().take(step).eq(other.steps.iter().take(step))
    }
}

impl Location {
    pub fn node(node: usize) -> Self {
        Self { node, step: None }
    }

    /// Names the location in a message, as in "node orders, step 2-filter".
    pub fn name(self, config: &TopologyConfig) -> String {
        let node = &config.nodes[self.node];
        match self.step {
            Some(step) => format!("node {}, step {}", node.name, node.steps[step].name),
            None => format!("node {}", node.name),
        }
    }
}
