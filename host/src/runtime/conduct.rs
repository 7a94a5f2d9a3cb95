//! Hands a run to a graph for a slice, and takes it back.

use std::sync::LazyLock;
use std::time::Duration;

use super::Run;
use super::stage::Launch;
use crate::gpu::graph::{Attempt, Ending, Given, Graph, Slice, address_slot};
use crate::gpu::{self, Gpu};
use crate::job::{Job, Rider};
use crate::{Error, Result};

/// Long enough that the host's part goes unnoticed, and short enough for a prompt promotion: to
/// load a kernel, the driver waits for the card.
const SLICE: Duration = Duration::from_millis(5);

/// For profilers and sanitizers that cannot look inside a graph's loops.
static ARE_GRAPHS_OFF: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("GPUVM_NO_GRAPHS").is_some_and(|value| !value.is_empty()));

impl<'a> Run<'a> {
    /// Whether a graph would take over at a stage that runs on a GPU. A batch's scripts share
    /// launches instead.
    pub(super) fn suits_a_graph(&self) -> bool {
        self.prepared.wants_a_graph
            && !self.member.batch.is_shared
            && !self.is_host_driven
            && !self.budgets_each_launch()
            && !self.options.tuning.host_drives
            && !*ARE_GRAPHS_OFF
    }

    /// Goes on from `launch`, whose engine is `code`, for as far as one slice takes it, and says so;
    /// or leaves the stage waiting, for the host to launch.
    pub(super) fn conduct(&mut self, launch: &Launch<'a>, code: gpu::Code<'a>) -> Result<bool> {
        let gpu = code.gpu();
        if launch.is_cut_short || !gpu.has_graphs() {
            return Ok(false);
        }
        let codes = match self.code_for_a_graph(launch.index, code) {
            Ok(Some(codes)) => codes,
            Ok(None) => return Ok(false),
            Err(error) => return self.drive_from_host(&error),
        };
        let graph = self.prepared.graph.get_or_init(|| Graph::new(self.plan));
        let mut words = vec![0; graph.top.slot_count as usize];
        let next = self.store_stack(&graph.top, &mut words);
        for (&given, &slot) in &graph.top.given {
            words[slot as usize] = self.given(given)?;
        }
        let riders = match self.place_all_arrays(&launch.job, graph, gpu, &mut words) {
            Ok(riders) => riders,
            Err(error) => return gpu.settle().and_then(|()| self.drive_from_host(&error)),
        };

        let shapes: Vec<&[usize]> = self.buffers.iter().map(|buffer| buffer.shape()).collect();
        let slice = Slice {
            stage: launch.index,
            job: &launch.job,
            codes: &codes,
            next,
            words,
            riders: &riders,
            shapes: &shapes,
            length: self.options.tuning.groups_a_slice.map_or(SLICE, |_| Duration::MAX),
            most_groups: self.options.tuning.groups_a_slice.unwrap_or(u32::MAX),
        };
        match graph.run(gpu, slice)? {
            Attempt::Ran(ending) => self.take_back(graph, ending).map(|()| true),
            Attempt::StageTooLarge => Ok(false),
            Attempt::Refused(error) => self.drive_from_host(&error),
        }
    }

    /// For the rest of this run, the host launches each stage.
    fn drive_from_host(&mut self, why: &Error) -> Result<bool> {
        self.watch().check()?;
        self.stats.events.push(format!("the host launches each stage: {why}"));
        self.is_host_driven = true;
        Ok(false)
    }

    fn given(&mut self, given: Given) -> Result<u64> {
        match given {
            Given::Constant(word) => Ok(word),
            Given::Uniform(uniform) => self.uniform(uniform, &[]),
            Given::HaveOneShape(arrays) => {
                let [first, second] = arrays.map(|id| self.buffers[id.0 as usize].shape());
                Ok((first == second).into())
            }
        }
    }

    /// Gives `words` the address of every array that the graph uses, and says which ride.
    fn place_all_arrays(
        &mut self,
        job: &Job,
        graph: &Graph,
        gpu: &'static Gpu,
        words: &mut [u64],
    ) -> Result<Vec<Rider>> {
        let mut riders = Vec::new();
        for (&array, &is_written) in &graph.top.arrays {
            let (address, rider) = self.place(job, array, is_written, Some(gpu))?;
            words[address_slot(array) as usize] = address;
            riders.extend(rider);
        }
        Ok(riders)
    }

    fn take_back(&mut self, graph: &Graph, ending: Ending) -> Result<()> {
        self.stats.graph_launches += 1;
        self.stats.instantiations += u64::from(ending.has_instantiated);
        for (index, &stats) in ending.stages.iter().enumerate().filter(|(_, it)| it.runs > 0) {
            self.record_in_graph(index, stats);
        }
        self.follow(&ending.moves);
        self.print_log()?;
        if let Some(failure) = ending.failure {
            return self.check_outcome(failure.outcome, &failure.intervals);
        }
        self.load_stack(&graph.top, ending.next, &ending.words);
        self.watch().check()
    }

    /// Gives each array the buffer that another had.
    fn follow(&mut self, moves: &[(usize, usize)]) {
        let mut moves = moves.to_vec();
        while let Some((array, origin)) = moves.pop() {
            self.buffers.swap(array, origin);
            moves
                .iter_mut()
                .filter(|(_, from)| *from == array)
                .for_each(|(_, from)| *from = origin);
        }
    }
}
