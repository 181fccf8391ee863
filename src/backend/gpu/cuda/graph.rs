//! Lists of copies, launches and events as CUDA graphs.
//!
//! The graphs are built node by node, and never by stream capture. While a stream captures, any other
//! thread's synchronisation of the device would fail.

use std::ffi::c_void;
use std::ptr::{null_mut, with_exposed_provenance_mut};

use cudarc::driver::sys::{self, CUmemorytype};

use super::allocations::Witness;
use super::context::{Context, Current};
use super::handles::{Event, Stream};
use super::library::{self, call};
use crate::backend::gpu::command::{Command, Operation};
use crate::backend::gpu::driver::Node;
use crate::error::Result;
use crate::image::Rows;
use crate::profile::Announcement;

/// The most graphs that are cached. Each has a different sequence of nodes, called its *shape*.
const MAX_GRAPHS: usize = 8;
/// A graph whose copies have used this many allocations is built anew, which empties its list of
/// witnesses.
const MAX_WITNESSES: usize = 256;

/// A cache of graphs, with the most recently used at the end.
#[derive(Default)]
pub struct Graphs(Vec<Graph>);

struct Graph {
    context: &'static Context,
    /// The graph that `executable` was instantiated from. It has to be kept, because updates identify
    /// the executable's nodes by the template's handles.
    template: sys::CUgraph,
    executable: sys::CUgraphExec,
    /// The nodes, in the order in which they run, each with its current content in the executable.
    nodes: Vec<(sys::CUgraphNode, Content)>,
    /// A witness for each allocation that the graph's copies have ever used. Once any of those has
    /// been freed, an updated graph can crash the driver in `cuGraphLaunch`, although no node refers
    /// to that memory any longer.
    witnesses: Vec<Witness>,
}

// SAFETY: the handles may be used from any thread, one at a time.
unsafe impl Send for Graph {}

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Command(Command),
    Event(sys::CUevent),
}

enum Parameters<'a> {
    Kernel(&'a sys::CUDA_KERNEL_NODE_PARAMS),
    Copy(&'a sys::CUDA_MEMCPY3D),
}

impl Content {
    fn of(node: &Node<Event>) -> Self {
        match *node {
            Node::Command(command) => Self::Command(command),
            Node::Event(event) => Self::Event(event.handle),
        }
    }

    /// Whether a node can be updated from this to `other`. CUDA cannot update a copy of rows.
    fn can_become(self, other: Self) -> bool {
        let can_change = |it: Command| !matches!(it.operation, Operation::UploadRows { .. });
        match (self, other) {
            (Self::Command(old), Self::Command(new)) if can_change(old) && can_change(new) => {
                old.name() == new.name() && old.is_launch() == new.is_launch()
            }
            _ => self == other,
        }
    }
}

impl Graphs {
    /// Launches the nodes as a graph. If a graph of the same shape is cached, it is updated, which is
    /// much cheaper than building one.
    ///
    /// # Safety
    /// The memory that the commands name must stay valid until they have run.
    pub unsafe fn launch(
        &mut self,
        context: &'static Context,
        nodes: &[Node<Event>],
        stream: &Stream,
    ) -> Result<()> {
        let current = context.enter()?;
        let known = self.0.iter().position(|graph| graph.has_shape(nodes));
        let usable = known.map(|place| self.0.remove(place)).filter(Graph::is_intact);
        let updated = usable.and_then(|graph| graph.updated(nodes, &current).ok());
        let graph = updated.map_or_else(|| Graph::build(context, nodes, &current), Ok)?;
        // SAFETY: the handles are ours, and the caller vouches for the memory.
        unsafe { call!(cuGraphLaunch(graph.executable, stream.handle))? };
        if self.0.len() == MAX_GRAPHS {
            self.0.remove(0);
        }
        self.0.push(graph);
        Ok(())
    }
}

impl Graph {
    fn has_shape(&self, nodes: &[Node<Event>]) -> bool {
        self.nodes.len() == nodes.len()
            && self.nodes.iter().zip(nodes).all(|(own, new)| own.1.can_become(Content::of(new)))
    }

    fn is_intact(&self) -> bool {
        self.witnesses.len() < MAX_WITNESSES && self.witnesses.iter().all(Witness::vouches)
    }

    fn note_memory(&mut self, content: Content) {
        let Content::Command(command) = content else { return };
        for address in command.copied_addresses().into_iter().flatten() {
            let witness = self.context.allocations.witness(address);
            if !self.witnesses.contains(&witness) {
                self.witnesses.push(witness);
            }
        }
    }

    fn build(context: &'static Context, nodes: &[Node<Event>], current: &Current) -> Result<Self> {
        let (template, executable, witnesses) = (null_mut(), null_mut(), Vec::new());
        let mut graph = Self { context, template, executable, nodes: Vec::new(), witnesses };
        // SAFETY: the call writes only the handle.
        unsafe { call!(cuGraphCreate(&mut graph.template, 0))? };
        nodes.iter().try_for_each(|node| graph.append(Content::of(node), current))?;
        // SAFETY: the template is ours.
        unsafe { call!(cuGraphInstantiateWithFlags(&mut graph.executable, graph.template, 0))? };
        Ok(graph)
    }

    fn append(&mut self, content: Content, current: &Current) -> Result<()> {
        let last = self.nodes.last().map(|last| last.0);
        let (after, count) = match &last {
            Some(last) => (std::ptr::from_ref(last), 1),
            None => (std::ptr::null(), 0),
        };
        let (mut node, graph, context) = (null_mut(), self.template, self.context.handle);
        // SAFETY: the handles are ours, and the driver copies the parameters at once.
        unsafe {
            match content {
                Content::Event(event) => {
                    call!(cuGraphAddEventRecordNode(&mut node, graph, after, count, event))?
                }
                Content::Command(command) => self.describe(command, current, |it| match it {
                    Parameters::Kernel(kernel) => {
                        call!(cuGraphAddKernelNode_v2(&mut node, graph, after, count, kernel))
                    }
                    Parameters::Copy(copy) => {
                        call!(cuGraphAddMemcpyNode(&mut node, graph, after, count, copy, context))
                    }
                })?,
            }
        }
        self.nodes.push((node, content));
        self.note_memory(content);
        Ok(())
    }

    fn updated(mut self, nodes: &[Node<Event>], current: &Current) -> Result<Self> {
        let (executable, context) = (self.executable, self.context.handle);
        for (index, new) in nodes.iter().map(Content::of).enumerate() {
            let (node, old) = self.nodes[index];
            let (Content::Command(command), true) = (new, new != old) else { continue };
            // SAFETY: the handles are ours, and the driver copies the parameters at once.
            self.describe(command, current, |parameters| unsafe {
                match parameters {
                    Parameters::Kernel(kernel) => {
                        call!(cuGraphExecKernelNodeSetParams_v2(executable, node, kernel))
                    }
                    Parameters::Copy(copy) => {
                        call!(cuGraphExecMemcpyNodeSetParams(executable, node, copy, context))
                    }
                }
            })?;
            self.nodes[index].1 = new;
            self.note_memory(new);
        }
        Ok(self)
    }

    /// Hands the command's parameters to `apply`.
    fn describe(
        &self,
        command: Command,
        current: &Current,
        apply: impl FnOnce(Parameters) -> Result<()>,
    ) -> Result<()> {
        // Nsight attributes a graph's node to the NVTX range in which the node was made.
        let _announced = Announcement::of(command.activity);
        let one_row = |len| Rows { start: 0, pitch: len, len, count: 1 };
        let copy = match command.operation {
            Operation::Upload { host, device, bytes } => upload(host, device, one_row(bytes)),
            Operation::UploadRows { host, device, rows } => upload(host, device, rows),
            Operation::Download { device, host, bytes } => sys::CUDA_MEMCPY3D {
                srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
                srcDevice: device,
                dstMemoryType: CUmemorytype::CU_MEMORYTYPE_HOST,
                dstHost: with_exposed_provenance_mut(host),
                ..upload(0, 0, one_row(bytes))
            },
            Operation::Launch { kernel, blocks, mut params } => {
                let mut arguments: [*mut c_void; 1] = [params.as_mut_ptr().cast()];
                return apply(Parameters::Kernel(&sys::CUDA_KERNEL_NODE_PARAMS {
                    func: self.context.kernels.function(kernel, current)?,
                    gridDimX: blocks,
                    gridDimY: 1,
                    gridDimZ: 1,
                    blockDimX: kernel.threads(),
                    blockDimY: 1,
                    blockDimZ: 1,
                    sharedMemBytes: 0,
                    kernelParams: arguments.as_mut_ptr(),
                    extra: null_mut(),
                    kern: null_mut(),
                    ctx: null_mut(),
                }));
            }
        };
        apply(Parameters::Copy(&copy))
    }
}

fn upload(host: usize, device: u64, rows: Rows) -> sys::CUDA_MEMCPY3D {
    // The driver limits pitches but not lengths, and a single row needs no pitch.
    let pitch = |bytes| if rows.count > 1 { bytes } else { 0 };
    sys::CUDA_MEMCPY3D {
        srcXInBytes: 0,
        srcY: 0,
        srcZ: 0,
        srcLOD: 0,
        srcMemoryType: CUmemorytype::CU_MEMORYTYPE_HOST,
        srcHost: with_exposed_provenance_mut(host),
        srcDevice: 0,
        srcArray: null_mut(),
        reserved0: null_mut(),
        srcPitch: pitch(rows.len),
        srcHeight: pitch(rows.count),
        dstXInBytes: 0,
        dstY: 0,
        dstZ: 0,
        dstLOD: 0,
        dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
        dstHost: null_mut(),
        dstDevice: device + rows.start as u64,
        dstArray: null_mut(),
        reserved1: null_mut(),
        dstPitch: pitch(rows.pitch),
        dstHeight: pitch(rows.count),
        WidthInBytes: rows.len,
        Height: rows.count,
        Depth: 1,
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handles are ours. The driver keeps what a launch under way still needs.
        unsafe {
            if !self.executable.is_null() {
                self.context.release(|| library::cuGraphExecDestroy(self.executable));
            }
            if !self.template.is_null() {
                self.context.release(|| library::cuGraphDestroy(self.template));
            }
        }
    }
}
