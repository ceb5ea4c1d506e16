#include "cuda/replay/graph.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/scoped_value.hpp"
#include "cuda/replay/scheduler.hpp"

namespace hotloop::cuda {
namespace {

struct Node {
  CUgraphNode handle = nullptr;
  bool is_kernel = false;

  /// A kernel that starts early keeps its predecessor's split between L1 cache and shared memory,
  /// which costs a large one far more than the early start gains.
  bool may_start_early = false;
};

struct KernelParameters : CUDA_KERNEL_NODE_PARAMS {
  explicit KernelParameters(const Launch& launch)
      : CUDA_KERNEL_NODE_PARAMS{.func = launch.function->handle,
                                .gridDimX = launch.grid[0],
                                .gridDimY = launch.grid[1],
                                .gridDimZ = launch.grid[2],
                                .blockDimX = launch.threads,
                                .blockDimY = 1,
                                .blockDimZ = 1,
                                .sharedMemBytes = static_cast<unsigned>(launch.shared_bytes),
                                .kernelParams = &arguments},
        arguments(const_cast<std::byte*>(launch.arguments.data())) {}
  KernelParameters(const KernelParameters&) = delete;

  void* arguments;
};

/// As kernels/loop_again.cuh has them.
struct LoopArguments {
  CUgraphConditionalHandle handle;
  uint64_t condition;
  uint64_t fault;
};

}  // namespace

class Graph::Builder {
 public:
  Builder(CUgraph graph, Arrangement arrangement, const Capabilities& device, CUstream stream)
      : graph_(graph),
        chains_(arrangement.branches ? Scheduler::kMostChains : 1),
        overlap_(arrangement.overlap && device.pdl),
        carveout_(overlap_ && arrangement.carveout),
        small_launch_(device.resident_threads()),
        stream_(stream) {}

  Kernels add_all(std::span<const Task> tasks) {
    Scheduler scheduler(chains_);
    std::vector<Node> last_nodes;
    Kernels all;
    for (const Task& task : tasks) {
      std::vector<Kernel>& kernels = all.emplace_back();
      if (is_idle(task)) continue;
      std::vector<Node> before;
      for (const size_t earlier : scheduler.add(task.accesses))
        before.push_back(last_nodes[earlier]);
      if (!task.body.empty()) before = {add_open_loop(task.body, before)};
      for (const Launch& launch : task.launches) {
        before = {add(launch, before)};
        kernels.push_back({before[0].handle, launch.function, launch.cluster});
      }
      last_nodes.push_back(before[0]);
    }
    return all;
  }

  static bool is_idle(const Task& task) { return task.launches.empty() && task.body.empty(); }

 private:
  Node add_open_loop(std::vector<Task> body, std::span<const Node> predecessors) {
    CUgraphNodeParams parameters{.type = CU_GRAPH_NODE_TYPE_CONDITIONAL};
    CUDA_CONDITIONAL_NODE_PARAMS& loop = parameters.conditional;
    loop = {.type = CU_GRAPH_COND_TYPE_WHILE, .size = 1};
    driver().cuCtxGetCurrent(&loop.ctx);
    driver().cuGraphConditionalHandleCreate(&loop.handle, graph_, loop.ctx, 1,
                                            CU_GRAPH_COND_ASSIGN_DEFAULT);
    Node node;
    driver().cuGraphAddNode(&node.handle, graph_, nullptr, nullptr, 0, &parameters);
    connect(predecessors, node);

    std::memcpy(&body.back().launches[0].arguments[offsetof(LoopArguments, handle)], &loop.handle,
                sizeof(loop.handle));
    const ScopedValue inside(graph_, loop.phGraph_out[0]);
    add_all(body);
    return node;
  }

  Node add(const Launch& launch, std::span<const Node> predecessors) {
    try {
      const Node node = launch.library_call ? Node{add_library_call(launch)}
                                            : Node{add_kernel(launch), true,
                                                   is_small(launch) && !launch.is_cooperative};
      connect(predecessors, node);
      return node;
    } catch (const DeviceError& error) {
      fail<DeviceError>("{}: {}", str(launch), error.what());
    }
  }

  bool is_small(const Launch& launch) const {
    return uint64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2] * launch.threads <=
           small_launch_;
  }

  CUgraphNode add_kernel(const Launch& launch) {
    const KernelParameters parameters(launch);
    CUgraphNode node = nullptr;
    driver().cuGraphAddKernelNode(&node, graph_, nullptr, 0, &parameters);
    if (launch.cluster > 1) {
      CUkernelNodeAttrValue value{};
      value.clusterDim = {launch.cluster, 1, 1};
      driver().cuGraphKernelNodeSetAttribute(node, CU_KERNEL_NODE_ATTRIBUTE_CLUSTER_DIMENSION,
                                             &value);
    }
    if (launch.is_cooperative) {
      CUkernelNodeAttrValue value{};
      value.cooperative = 1;
      driver().cuGraphKernelNodeSetAttribute(node, CU_KERNEL_NODE_ATTRIBUTE_COOPERATIVE, &value);
    }
    if (carveout_ && is_small(launch)) {
      CUkernelNodeAttrValue value{};
      value.sharedMemCarveout = CU_SHAREDMEM_CARVEOUT_MAX_SHARED;
      driver().cuGraphKernelNodeSetAttribute.attempt(  // A hint, which a driver may decline.
          node, CU_KERNEL_NODE_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, &value);
    }
    return node;
  }

  CUgraphNode add_library_call(const Launch& launch) {
    const OwnedGraph recording = record(launch.library_call, stream_);
    CUgraphNode node = nullptr;
    driver().cuGraphAddChildGraphNode(&node, graph_, nullptr, 0, recording.get());
    return node;
  }

  void connect(std::span<const Node> predecessors, const Node& node) {
    CUgraphEdgeData edge{};
    if (overlap_ && node.may_start_early && std::ranges::all_of(predecessors, &Node::is_kernel)) {
      edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
      edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    }
    for (const Node& predecessor : predecessors) {
      driver().cuGraphAddDependencies(graph_, &predecessor.handle, &node.handle, &edge, 1);
    }
  }

  CUgraph graph_;
  size_t chains_;
  bool overlap_;
  bool carveout_;
  uint64_t small_launch_;  ///< The threads that the device holds at once.
  CUstream stream_;
};

Task open_loop(std::vector<Task> body, uint64_t condition, uint64_t fault) {
  const LoopArguments arguments{.condition = condition, .fault = fault};
  body.push_back({{runtime_kernel("loop_again", {1, 1, 1}, 1, arguments)}, {{{condition, 1}}}});
  Task loop{.body = std::move(body)};
  for (const Task& task : loop.body) {
    for (const Access& access : task.accesses)
      loop.accesses.push_back({access.range, access.writes});
  }
  return loop;
}

Graph::Graph(std::span<const Task> tasks, Arrangement arrangement, const Capabilities& device,
             CUstream stream) {
  driver().cuGraphCreate(graph_.receive(), 0);
  kernels_ = Builder(graph_.get(), arrangement, device, stream).add_all(tasks);
  if (!std::ranges::all_of(tasks, Builder::is_idle))
    driver().cuGraphInstantiate(executable_.receive(), graph_.get(), 0);
}

bool Graph::replace(size_t position, const Task& task) {
  std::vector<Kernel>& kernels = kernels_.at(position);
  const auto can_replace = [](const Launch& launch, const Kernel& kernel) {
    return launch.function && kernel.function && launch.cluster == kernel.cluster;
  };
  if (!std::ranges::equal(task.launches, kernels, can_replace)) return false;
  for (size_t i = 0; i < kernels.size(); ++i) {
    const KernelParameters parameters(task.launches[i]);
    if (driver().cuGraphExecKernelNodeSetParams.attempt(executable_.get(), kernels[i].node,
                                                        &parameters) != CUDA_SUCCESS) {
      return false;
    }
    kernels[i].function = task.launches[i].function;
  }
  return true;
}

void Graph::launch(CUstream stream) const {
  if (executable_.get() != nullptr) driver().cuGraphLaunch(executable_.get(), stream);
}

}  // namespace hotloop::cuda
