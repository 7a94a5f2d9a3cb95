//! The shape of a script's graph: its groups of stages, in the order and under the conditions that
//! its top-level code suggests.
//!
//! A conditional node is entered while the group that is due lies inside it. A group may stand in
//! several places, since it runs only when it is due.

use std::ops::Range;

use gpuvm_asm::plan::{Command, Plan, Routine, Step};
use gpuvm_kernel::score::{MAX_CONDITIONS, OPENING};

use crate::gpu::driver::Node;

/// A turn of a `while` node costs as much as three launches that do nothing. So an innermost loop
/// holds copies of its body, with up to this many launches in all; but fewer if it is in another
/// loop, since each time that it ends, the copies that are left go by for nothing.
const UNROLLED_LAUNCHES: usize = 24;
const UNROLLED_INNER_LAUNCHES: usize = 8;
/// Deeper branches and loops get no nodes of their own.
const DEEPEST_IF: usize = 6;
const DEEPEST_WHILE: usize = 10;
/// Following calls may give this many more places than there are stages.
const MOST_COPIES: usize = 256;

/// What a launch is for.
#[derive(Clone, Copy)]
pub enum Role {
    Opening,
    Stage(usize),
    Fold {
        stage: usize,
        reduction: usize,
    },
    /// The conductor, after the group that begins with this stage.
    Pass(usize),
}

pub struct Route {
    pub nodes: Vec<Node>,
    /// Of each launch that the nodes name.
    pub roles: Vec<Role>,
    /// For each stage, a bit for each condition that holds while it is due.
    pub conditions: Vec<u64>,
    pub condition_count: usize,
}

/// Top-level code with all but its groups left out.
#[derive(Clone)]
enum Place {
    Group(usize),
    If(Vec<Place>),
    While(Vec<Place>),
}

struct Survey<'a> {
    plan: &'a Plan,
    groups: &'a [Range<usize>],
    launch_counts: Vec<usize>,
    places_left: usize,
}

/// How many of a stage's first reductions have a launch each. The conductor folds the rest, which
/// have one target.
pub fn launched_folds(plan: &Plan, stage: usize) -> usize {
    let reductions = &plan.stages[stage].reductions;
    reductions.iter().rposition(|reduction| reduction.kept_axes() > 0).map_or(0, |last| last + 1)
}

/// Whether more than one launch of a stage can happen in a run, and a score can number the stages.
pub fn is_wanted(plan: &Plan) -> bool {
    launch_counts(plan).pop() > Some(1) && plan.stages.len() < OPENING as usize
}

/// How many stages each top-level routine may launch: 0, 1, or 2 for more.
fn launch_counts(plan: &Plan) -> Vec<usize> {
    let mut launches: Vec<usize> = Vec::with_capacity(plan.top.routines.len());
    for routine in &plan.top.routines {
        let (mut count, mut loops) = (0, 0);
        for step in &routine.steps {
            let more = match step {
                Step::Command(command) => usize::from(matches!(**command, Command::Launch { .. })),
                Step::Call(call) => launches[call.routine],
                _ => 0,
            };
            loops += i32::from(matches!(step, Step::Head(..)));
            loops -= i32::from(matches!(step, Step::Repeat(_)));
            count = (count + more * if loops > 0 { 2 } else { 1 }).min(2);
        }
        launches.push(count);
    }
    launches
}

impl Route {
    pub fn new(plan: &Plan, groups: &[Range<usize>]) -> Self {
        let (mut roles, mut launches) = (vec![Role::Opening], vec![Vec::new(); groups.len()]);
        let mut launch = |role| {
            roles.push(role);
            roles.len() - 1
        };
        let firsts = || (0..groups.len()).filter(|&stage| groups[stage].start == stage);
        for first in firsts() {
            let branch = |stage| {
                let folds = (0..launched_folds(plan, stage))
                    .map(|reduction| Role::Fold { stage, reduction });
                [Role::Stage(stage)].into_iter().chain(folds).map(&mut launch).collect()
            };
            let branches = Node::Launches(groups[first].clone().map(branch).collect());
            launches[first] = vec![branches, Node::Launches(vec![vec![launch(Role::Pass(first))]])];
        }

        let mut places = Survey::new(plan, groups).routine(plan.top.entry(), 0);
        places.iter_mut().for_each(|places| unroll(places, &launches, false));
        // This suits any order, though slowly.
        let in_a_ring = || vec![Place::While(firsts().map(Place::Group).collect())];
        let places = places.filter(|places| count_conditions(places) <= MAX_CONDITIONS);

        let conditions = vec![0; groups.len()];
        let mut route = Self { nodes: Vec::new(), roles, conditions, condition_count: 0 };
        route.nodes = vec![Node::Launches(vec![vec![0]])];
        let nodes = route.nodes_for(&places.unwrap_or_else(in_a_ring), &launches, 0);
        route.nodes.extend(nodes);
        route
    }

    /// `around` has a bit for each of the conditions that they lie under.
    fn nodes_for(&mut self, places: &[Place], launches: &[Vec<Node>], around: u64) -> Vec<Node> {
        let mut nodes = Vec::new();
        for place in places {
            let mut inside = |body| {
                self.condition_count += 1;
                self.nodes_for(body, launches, around | 1 << (self.condition_count - 1))
            };
            match place {
                Place::If(body) => nodes.push(Node::If(inside(body))),
                Place::While(body) => nodes.push(Node::While(inside(body))),
                &Place::Group(first) => {
                    self.conditions[first] |= around;
                    nodes.extend_from_slice(&launches[first]);
                }
            }
        }
        nodes
    }
}

fn count_conditions(places: &[Place]) -> usize {
    let count = |place: &Place| match place {
        Place::Group(_) => 0,
        Place::If(body) | Place::While(body) => 1 + count_conditions(body),
    };
    places.iter().map(count).sum()
}

fn unroll(places: &mut [Place], launches: &[Vec<Node>], is_in_loop: bool) {
    let depth = |node: &Node| match node {
        Node::Launches(branches) => branches.iter().map(Vec::len).max().unwrap_or(0),
        _ => 0,
    };
    let length = |place: &Place| match *place {
        Place::Group(first) => Some(launches[first].iter().map(depth).sum::<usize>()),
        _ => None,
    };
    for place in places {
        match place {
            Place::Group(_) => {}
            Place::While(body)
                if let Some(length) = body.iter().map(length).sum::<Option<usize>>() =>
            {
                let most = if is_in_loop { UNROLLED_INNER_LAUNCHES } else { UNROLLED_LAUNCHES };
                let copies = (most / length).max(1);
                *body = std::iter::repeat_n(&*body, copies).flatten().cloned().collect();
            }
            Place::While(body) => unroll(body, launches, true),
            Place::If(body) => unroll(body, launches, is_in_loop),
        }
    }
}

impl<'a> Survey<'a> {
    fn new(plan: &'a Plan, groups: &'a [Range<usize>]) -> Self {
        let places_left = groups.len() + MOST_COPIES;
        Self { plan, groups, launch_counts: launch_counts(plan), places_left }
    }

    /// `None` if there would be too many. Recursion is as deep as calls nest, which is limited.
    fn routine(&mut self, routine: &Routine, depth: usize) -> Option<Vec<Place>> {
        self.places(routine, 0..routine.steps.len(), depth)
    }

    /// A jump that leaves `steps`, as a `break` does, needs no node: nothing is due until it lands.
    fn places(
        &mut self,
        routine: &Routine,
        steps: Range<usize>,
        depth: usize,
    ) -> Option<Vec<Place>> {
        let (mut places, mut at) = (Vec::new(), steps.start);
        while at < steps.end {
            let mut next = at + 1;
            match &routine.steps[at] {
                Step::Command(command) if let Command::Launch { stage, .. } = **command => {
                    self.places_left = self.places_left.checked_sub(1)?;
                    places
                        .extend((self.groups[stage].start == stage).then_some(Place::Group(stage)));
                }
                Step::Call(call) if self.launch_counts[call.routine] > 0 => {
                    places.extend(self.routine(&self.plan.top.routines[call.routine], depth)?);
                }
                Step::Head(head, _) if depth < DEEPEST_WHILE => {
                    let is_foot = |step: &Step| matches!(step, Step::Repeat(to) if to == head);
                    next = at + routine.steps[at..].iter().position(is_foot).expect("a loop ends");
                    let body = self.places(routine, at + 1..next, depth + 1)?;
                    places.extend((!body.is_empty()).then_some(Place::While(body)));
                }
                Step::Branch { to, .. } | Step::Jump(to)
                    if depth < DEEPEST_IF && routine.labels[to] < steps.end =>
                {
                    // If it has an `else`, its last step jumps over that, and is taken up next.
                    let end = routine.labels[to];
                    next = next
                        .max(end - usize::from(matches!(routine.steps[end - 1], Step::Jump(_))));
                    match self.places(routine, at + 1..next, depth + 1)? {
                        body if matches!(body[..], [] | [Place::While(_)]) => places.extend(body),
                        body => places.push(Place::If(body)),
                    }
                }
                _ => {}
            }
            at = next;
        }
        Some(places)
    }
}

#[cfg(test)]
mod tests {
    use gpuvm_asm::lower::{Settings, lower};

    use super::*;
    use crate::Script;
    use crate::gpu::graph::groups;

    /// Each stage by its number, `f` for a fold, and `|` between branches.
    fn shape_of(nodes: &[Node], roles: &[Role]) -> String {
        let name = |&launch: &usize| match roles[launch] {
            Role::Stage(stage) => stage.to_string(),
            Role::Fold { .. } => "f".into(),
            Role::Opening | Role::Pass(_) => String::new(),
        };
        let text = |node: &Node| match node {
            Node::If(body) => format!("if({})", shape_of(body, roles)),
            Node::While(body) => format!("while({})", shape_of(body, roles)),
            Node::Launches(rows) => {
                Vec::from_iter(rows.iter().map(|row| row.iter().map(name).collect::<String>()))
                    .join("|")
            }
        };
        Vec::from_iter(nodes.iter().map(text).filter(|text| !text.is_empty())).join(" ")
    }

    fn check(code: &str, expected: &str) {
        let mut source = format!("param n = 1; out a: i32[4]; out b: i32[4]; out s: i32\n{code}");
        for (letter, body) in [('A', "a[i] += 1"), ('B', "b[i] += 1"), ('S', "s += a[i]")] {
            source = source.replace(letter, &format!("parallel i in 0..4 {{ {body} }}"));
        }
        let script = Script::compile("shape.gs", &source).unwrap_or_else(|error| panic!("{error}"));
        let plan = lower(script.program(), Settings::default());
        let route = Route::new(&plan, &groups::find(&plan));
        assert_eq!(shape_of(&route.nodes, &route.roles), expected, "{code}");
    }

    #[test]
    fn stages_that_share_nothing_are_branches() {
        check("A; B; S", "0|1 2");
        check("A; s = 5; B", "0|1");
        check("A; s = a[0]; B", "0 1");
        check("A; swap(a, b); B", "0 1");
        check("parallel k in 0..4, i in 0..9 { a[k] += i }; B", "0f|1");
    }

    #[test]
    fn too_many_conditions_give_one_loop() {
        let all = Vec::from_iter((0..=MAX_CONDITIONS).map(|stage| stage.to_string())).join(" ");
        check(&"if a[0] < n { A }\n".repeat(MAX_CONDITIONS + 1), &format!("while({all})"));
    }

    #[test]
    fn control_flow_gives_conditional_nodes() {
        check("A; if n > 0 { B } else { S }; A", "0 if(1) if(2) 3");
        check("while s < n { A; S }", &format!("while({})", ["0 1"; 6].join(" ")));
        check("for t in 0..n { A; while s < t { S } }", "while(0 while(1 1 1 1))");
        check("for t in 0..n { if t == s { A }; if t > s { break }; B }", "while(if(0) 1)");
    }
}
