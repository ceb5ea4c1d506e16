#include "cuda/replay/graph.hpp"

#include <algorithm>

#include "base/fail.hpp"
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

class GraphBuilder {
 public:
  GraphBuilder(Arrangement arrangement, const Capabilities& device, CUstream stream)
      : overlap_(arrangement.overlap && device.pdl),
        carveout_(overlap_ && arrangement.carveout),
        small_launch_(device.resident_threads()),
        stream_(stream) {
    driver().cuGraphCreate(graph_.receive(), 0);
  }

  Node add(const Launch& launch, std::span<const Node> predecessors) {
    try {
      const Node node = launch.library_call ? Node{add_library_call(launch)}
                                            : Node{add_kernel(launch), true, is_small(launch)};
      connect(predecessors, node);
      return node;
    } catch (const DeviceError& error) {
      fail<DeviceError>("{}: {}", str(launch), error.what());
    }
  }

  OwnedGraph finish() && { return std::move(graph_); }

 private:
  CUgraph graph() const { return graph_.get(); }

  bool is_small(const Launch& launch) const {
    return uint64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2] * launch.threads <=
           small_launch_;
  }

  CUgraphNode add_kernel(const Launch& launch) {
    const KernelParameters parameters(launch);
    CUgraphNode node = nullptr;
    driver().cuGraphAddKernelNode(&node, graph(), nullptr, 0, &parameters);
    if (launch.cluster > 1) {
      CUkernelNodeAttrValue value{};
      value.clusterDim = {launch.cluster, 1, 1};
      driver().cuGraphKernelNodeSetAttribute(node, CU_KERNEL_NODE_ATTRIBUTE_CLUSTER_DIMENSION,
                                             &value);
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
    driver().cuGraphAddChildGraphNode(&node, graph(), nullptr, 0, recording.get());
    return node;
  }

  void connect(std::span<const Node> predecessors, const Node& node) {
    CUgraphEdgeData edge{};
    if (overlap_ && node.may_start_early && std::ranges::all_of(predecessors, &Node::is_kernel)) {
      edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
      edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    }
    for (const Node& predecessor : predecessors) {
      driver().cuGraphAddDependencies(graph(), &predecessor.handle, &node.handle, &edge, 1);
    }
  }

  bool overlap_;
  bool carveout_;
  uint64_t small_launch_;  ///< The threads that the device holds at once.
  CUstream stream_;
  OwnedGraph graph_;
};

}  // namespace

Graph::Graph(std::span<const Task> tasks, Arrangement arrangement, const Capabilities& device,
             CUstream stream) {
  GraphBuilder builder(arrangement, device, stream);
  Scheduler scheduler(arrangement.branches ? Scheduler::kMostChains : 1);
  std::vector<Node> last_nodes;
  for (const Task& task : tasks) {
    std::vector<Kernel>& kernels = kernels_.emplace_back();
    if (task.launches.empty()) continue;
    std::vector<Node> before;
    for (const size_t earlier : scheduler.add(task.accesses)) before.push_back(last_nodes[earlier]);
    for (const Launch& launch : task.launches) {
      before = {builder.add(launch, before)};
      kernels.push_back({before[0].handle, launch.function, launch.cluster});
    }
    last_nodes.push_back(before[0]);
  }
  graph_ = std::move(builder).finish();
  if (!last_nodes.empty()) driver().cuGraphInstantiate(executable_.receive(), graph_.get(), 0);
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
