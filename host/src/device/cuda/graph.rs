//! Builds, changes and launches a CUDA graph.
//!
//! A graph cannot be launched into a capture, and one with conditional nodes cannot be another's
//! child. So in a capture the nodes are added to the caller's graph itself.

use std::any::Any;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use super::sys::{self, CUgraph, CUgraphConditionalNodeType::*, CUgraphNode};
use super::{CudaKernel, PrimaryContext, capture};
use crate::Result;
use crate::device::Stream;
use crate::device::driver::{Graph, KernelLaunch, LaunchConfig, Node};
use crate::sys::{background, fork, lock};

pub struct CudaGraph {
    context: Arc<PrimaryContext>,
    handles: Handles,
    /// The nodes of each launch.
    nodes: Vec<Vec<CUgraphNode>>,
    conditions: Vec<u64>,
    /// If its nodes are in the caller's graph, the last of them. It then has no handles.
    captured: Option<Vec<CUgraphNode>>,
}

#[derive(Clone, Copy)]
pub struct Handles {
    /// Kept because updating a node of `executable` takes that node's handle in this graph.
    graph: CUgraph,
    executable: sys::CUgraphExec,
}

// SAFETY: any thread may use a graph, so long as only one does at a time.
unsafe impl Send for CudaGraph {}

impl CudaGraph {
    pub fn new(
        context: &Arc<PrimaryContext>,
        stream: Stream,
        nodes: &[Node],
        launches: &[KernelLaunch],
    ) -> Result<Self> {
        // Filled in step by step, so that `drop` releases whatever a failure leaves behind.
        let mut instance = Self {
            context: context.clone(),
            handles: Handles { graph: null_mut(), executable: null_mut() },
            nodes: vec![Vec::new(); launches.len()],
            conditions: Vec::new(),
            captured: None,
        };
        let is_captured = stream.is_captured();
        // SAFETY: the pointers are valid to write, and the graph is the one just made.
        context.on_stream(stream, |stream| unsafe {
            if is_captured {
                instance.captured =
                    Some(instance.add(capture::graph_of(stream)?, nodes, launches)?);
                return Ok(());
            }
            call!(cuGraphCreate(&mut instance.handles.graph, 0))?;
            instance.add(instance.handles.graph, nodes, launches)?;
            let Handles { graph, executable } = &mut instance.handles;
            // This stalls, since the driver loads modules of its own for conditional nodes.
            context.stall(|| {
                call!(cuGraphInstantiateWithFlags(executable, *graph, 0))?;
                call!(cuGraphUpload(*executable, stream))
            })
        })?;
        Ok(instance)
    }

    /// Adds `nodes`, each after the one before, and gives the last.
    ///
    /// # Safety
    /// `graph` is ours to add to, and the context is current.
    unsafe fn add(
        &mut self,
        graph: CUgraph,
        nodes: &[Node],
        launches: &[KernelLaunch],
    ) -> Result<Vec<CUgraphNode>> {
        let mut last = Vec::new();
        for node in nodes {
            let (kind, body) = match node {
                Node::If(body) => (CU_GRAPH_COND_TYPE_IF, body),
                Node::While(body) => (CU_GRAPH_COND_TYPE_WHILE, body),
                Node::Launches(branches) => {
                    // SAFETY: the caller vouches for the graph, and `last` are nodes of it.
                    let add =
                        |chain: &Vec<_>| unsafe { self.add_chain(graph, &last, chain, launches) };
                    last = branches.iter().map(add).collect::<Result<_>>()?;
                    continue;
                }
            };
            let (mut handle, mut added, ctx) = (0, null_mut(), self.context.handle);
            // SAFETY: as above. The driver points `phGraph_out` at the one body that was asked for.
            unsafe {
                call!(cuGraphConditionalHandleCreate(&mut handle, graph, ctx, 0, 0))?;
                self.conditions.push(handle);
                let mut parameters = sys::CUgraphNodeParams {
                    type_: sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL,
                    conditional: sys::CUDA_CONDITIONAL_NODE_PARAMS {
                        handle,
                        type_: kind,
                        size: 1,
                        phGraph_out: null_mut(),
                        ctx,
                    },
                    reserved0: [0; _],
                    reserved1: [0; _],
                };
                call!(cuGraphAddNode(
                    &mut added,
                    graph,
                    first(&last),
                    last.len(),
                    &mut parameters
                ))?;
                self.add(*parameters.conditional.phGraph_out, body, launches)?;
            }
            last = vec![added];
        }
        Ok(last)
    }

    /// Adds launches that follow `after` and each other, and gives the last.
    ///
    /// # Safety
    /// As for [`add`](Self::add), and `after` are nodes of `graph`.
    unsafe fn add_chain(
        &mut self,
        graph: CUgraph,
        after: &[CUgraphNode],
        chain: &[usize],
        launches: &[KernelLaunch],
    ) -> Result<CUgraphNode> {
        let mut last = None;
        for &number in chain {
            let (after, mut added) =
                (last.as_ref().map_or(after, std::slice::from_ref), null_mut());
            // SAFETY: the caller vouches for the graph, and the driver copies the parameters.
            with_parameters(&launches[number], |parameters| unsafe {
                call!(cuGraphAddKernelNode_v2(
                    &mut added,
                    graph,
                    first(after),
                    after.len(),
                    parameters
                ))
            })?;
            self.nodes[number].push(added);
            last = Some(added);
        }
        Ok(last.expect("a branch has a launch"))
    }
}

fn first(nodes: &[CUgraphNode]) -> *const CUgraphNode {
    if nodes.is_empty() { std::ptr::null() } else { nodes.as_ptr() }
}

fn with_parameters<T>(
    launch: &KernelLaunch,
    work: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> T,
) -> T {
    let &KernelLaunch {
        kernel,
        config: LaunchConfig { blocks, threads, shared_bytes },
        mut parameter,
    } = launch;
    let kernel =
        (kernel as &dyn Any).downcast_ref::<CudaKernel>().expect("a kernel of this driver");
    let mut parameters: [*mut c_void; 1] = [(&raw mut parameter).cast()];
    work(&sys::CUDA_KERNEL_NODE_PARAMS {
        func: kernel.function,
        gridDimX: blocks,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: threads,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: shared_bytes,
        kernelParams: parameters.as_mut_ptr(),
        extra: null_mut(),
        kern: null_mut(),
        ctx: null_mut(),
    })
}

impl Graph for CudaGraph {
    fn conditions(&self) -> &[u64] {
        &self.conditions
    }

    fn replace(&mut self, number: usize, launch: &KernelLaunch) -> Result<()> {
        let replace = |&node: &CUgraphNode| {
            // SAFETY: the node is of this graph, and the driver copies the parameters.
            with_parameters(launch, |parameters| unsafe {
                call!(cuGraphExecKernelNodeSetParams_v2(self.handles.executable, node, parameters))
            })
        };
        self.context.enter(|| self.nodes[number].iter().try_for_each(replace))
    }

    unsafe fn launch(&self, stream: Stream) -> Result<()> {
        // SAFETY: the caller vouches for the kernels and their parameters.
        self.context.on_stream(stream, |stream| unsafe {
            match &self.captured {
                Some(last) => capture::append(stream, self.nodes[0][0], last),
                None => call!(cuGraphLaunch(self.handles.executable, stream)),
            }
        })
    }
}

impl Drop for CudaGraph {
    /// Destroying a graph waits for the GPU, and this thread may hold a lock that another's run
    /// needs in order to end. So the graph is queued, for a background thread to destroy.
    fn drop(&mut self) {
        if fork::has_lost_cuda() || self.handles.graph.is_null() {
            return;
        }
        let (context, mut unwanted) = (self.context.clone(), lock(&self.context.unwanted_graphs));
        unwanted.push(self.handles);
        if unwanted.len() == 1 {
            background::spawn(move || drop(destroy_unwanted(&context)));
        }
    }
}

fn destroy_unwanted(context: &PrimaryContext) -> Result<()> {
    context.stall_when_idle(|| {
        let unwanted = std::mem::take(&mut *lock(&context.unwanted_graphs));
        for Handles { graph, executable } in unwanted {
            background::check_wanted()?;
            // SAFETY: both are ours, and the driver lets a launch that is under way end first.
            unsafe {
                if !executable.is_null() {
                    sys::cuGraphExecDestroy(executable);
                }
                if !graph.is_null() {
                    sys::cuGraphDestroy(graph);
                }
            }
        }
        Ok(())
    })
}
