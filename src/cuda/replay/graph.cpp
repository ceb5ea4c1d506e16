#include "cuda/replay/graph.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace hotloop::cuda {
namespace {

constexpr uint64_t kThreadsOfMultiprocessor = 2048;

struct Node {
  CUgraphNode handle = nullptr;
  bool is_kernel = false;

  /// A kernel that starts early keeps its predecessor's split between L1 cache and shared memory,
  /// which costs a large one far more than the early start gains.
  bool may_start_early = false;
};

struct KernelParameters : CUDA_KERNEL_NODE_PARAMS {
  explicit KernelParameters(const Operation& operation)
      : CUDA_KERNEL_NODE_PARAMS{.func = operation.function->handle,
                                .gridDimX = operation.launch.grid[0],
                                .gridDimY = operation.launch.grid[1],
                                .gridDimZ = operation.launch.grid[2],
                                .blockDimX = operation.launch.threads,
                                .blockDimY = 1,
                                .blockDimZ = 1,
                                .sharedMemBytes =
                                    static_cast<unsigned>(operation.launch.shared_bytes),
                                .kernelParams = &arguments},
        arguments(const_cast<std::byte*>(operation.launch.arguments.data())) {}
  KernelParameters(const KernelParameters&) = delete;

  void* arguments;
};

class GraphBuilder {
 public:
  GraphBuilder(Arrangement arrangement, const DeviceFacts& device, CUstream stream)
      : overlap_(arrangement.overlap && device.hopper),
        carveout_(overlap_ && arrangement.carveout),
        small_launch_(device.multiprocessors * kThreadsOfMultiprocessor),
        stream_(stream) {
    driver().cuGraphCreate(graph_.receive(), 0);
  }

  Node add(const Operation& operation, std::span<const Node> predecessors) {
    try {
      const Node node = operation.library_call
                            ? Node{add_library_call(operation)}
                            : Node{add_kernel(operation), true, is_small(operation.launch)};
      connect(predecessors, node);
      return node;
    } catch (const DeviceError& error) {
      fail<DeviceError>("{}: {}", str(operation), error.what());
    }
  }

  OwnedGraph finish() && { return std::move(graph_); }

 private:
  CUgraph graph() const { return graph_.get(); }

  bool is_small(const Launch& launch) const {
    return uint64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2] * launch.threads <=
           small_launch_;
  }

  CUgraphNode add_kernel(const Operation& operation) {
    const Launch& launch = operation.launch;
    const KernelParameters parameters(operation);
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

  CUgraphNode add_library_call(const Operation& operation) {
    const OwnedGraph recording = record(operation.library_call, stream_);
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

OwnedGraph record(const std::function<void(CUstream)>& call, CUstream stream) {
  const auto lock = lock_for_capture();
  OwnedGraph recording;
  CUgraph* result = recording.receive();
  driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  try {
    call(stream);
  } catch (...) {
    driver().cuStreamEndCapture.attempt(stream, result);
    throw;
  }
  driver().cuStreamEndCapture(stream, result);
  return recording;
}

Graph::Graph(std::span<const Task> tasks, Arrangement arrangement, const DeviceFacts& device,
             CUstream stream) {
  GraphBuilder builder(arrangement, device, stream);
  Scheduler scheduler(arrangement.branches ? Scheduler::kMostChains : 1);
  std::vector<Node> last_nodes;
  for (const Task& task : tasks) {
    std::vector<Kernel>& kernels = kernels_.emplace_back();
    if (task.operations.empty()) continue;
    std::vector<Node> before;
    for (const size_t earlier : scheduler.add(task.accesses)) before.push_back(last_nodes[earlier]);
    for (const Operation& operation : task.operations) {
      before = {builder.add(operation, before)};
      kernels.push_back({before[0].handle, operation.function, operation.launch.cluster});
    }
    last_nodes.push_back(before[0]);
  }
  graph_ = std::move(builder).finish();
  if (!last_nodes.empty()) driver().cuGraphInstantiate(executable_.receive(), graph_.get(), 0);
}

bool Graph::replace(size_t position, const Task& task) {
  std::vector<Kernel>& kernels = kernels_.at(position);
  const auto can_replace = [](const Operation& operation, const Kernel& kernel) {
    return operation.function && kernel.function && operation.launch.cluster == kernel.cluster;
  };
  if (!std::ranges::equal(task.operations, kernels, can_replace)) return false;
  for (size_t i = 0; i < kernels.size(); ++i) {
    const KernelParameters parameters(task.operations[i]);
    if (driver().cuGraphExecKernelNodeSetParams.attempt(executable_.get(), kernels[i].node,
                                                        &parameters) != CUDA_SUCCESS) {
      return false;
    }
    kernels[i].function = task.operations[i].function;
  }
  return true;
}

void Graph::launch(CUstream stream) const {
  if (executable_.get() != nullptr) driver().cuGraphLaunch(executable_.get(), stream);
}

}  // namespace hotloop::cuda
