// Graphs. Each launch runs the nodes in a new random order that the edges allow, so that a missing
// edge gives a wrong answer.
#include <algorithm>
#include <bit>
#include <deque>

#include "driver.hpp"

struct CUgraphNode_st {
  CUgraph graph;
  size_t index;
  fake::Work work;
  std::vector<size_t> successors;
  size_t predecessors = 0;

  fake::KernelLaunch* kernel() { return work.target<fake::KernelLaunch>(); }
};

struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
  int64_t programmatic_edges = 0;
  std::vector<std::shared_ptr<bool>> conditions;

  CUgraphNode add(fake::Work work) {
    return &nodes.emplace_back(CUgraphNode_st{this, nodes.size(), std::move(work)});
  }

  /// Leaves out the nodes of a cycle.
  std::vector<size_t> random_order() const {
    std::vector<size_t> waits;
    std::vector<size_t> ready;
    std::vector<size_t> order;
    for (const CUgraphNode_st& node : nodes) {
      waits.push_back(node.predecessors);
      if (node.predecessors == 0) ready.push_back(node.index);
    }
    while (!ready.empty()) {
      std::swap(ready[simulator::random_bits()() % ready.size()], ready.back());
      order.push_back(ready.back());
      ready.pop_back();
      for (const size_t next : nodes[order.back()].successors) {
        if (--waits[next] == 0) ready.push_back(next);
      }
    }
    return order;
  }

  void operator()() const {
    for (const auto& condition : conditions) *condition = true;
    for (const size_t node : random_order()) nodes[node].work();
  }
};

struct CUgraphExec_st {
  std::shared_ptr<CUgraph_st> graph;
  CUgraph source;
};

using fake::expect;
using fake::in_context;

static fake::KernelLaunch launch_of(const CUDA_KERNEL_NODE_PARAMS& kernel) {
  return {kernel.func,
          {kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ},
          {kernel.blockDimX, kernel.blockDimY, kernel.blockDimZ},
          kernel.sharedMemBytes,
          kernel.kernelParams,
          kernel.extra};
}

CUgraph fake::graph_of(std::vector<Work> work) {
  auto* graph = new CUgraph_st;
  graph->add([all = std::move(work)] {
    for (const Work& one : all) one();
  });
  return graph;
}

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
  return in_context([&] {
    expect(flags == 0, "cuGraphCreate has no flags");
    *graph = new CUgraph_st;
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return in_context([&] { delete graph; });
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* /*before*/,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* kernel) {
  return in_context([&] {
    expect(count == 0, "edges are added apart");
    *node = graph->add(launch_of(*kernel));
  });
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute,
                                       const CUkernelNodeAttrValue* value) {
  return in_context([&] {
    expect(node->kernel() != nullptr, "the node is a kernel");
    if (attribute == CU_KERNEL_NODE_ATTRIBUTE_CLUSTER_DIMENSION) {
      node->kernel()->set_cluster({value->clusterDim.x, value->clusterDim.y, value->clusterDim.z});
    } else if (attribute == CU_KERNEL_NODE_ATTRIBUTE_COOPERATIVE) {
      node->kernel()->set_cooperative();
    } else {
      expect(attribute == CU_KERNEL_NODE_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT &&
                 value->sharedMemCarveout <= 100,
             "the attribute is simulated, and in range");
    }
  });
}

CUresult cuGraphAddChildGraphNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* /*before*/,
                                  size_t count, CUgraph child) {
  return in_context([&] {
    expect(count == 0, "edges are added apart");
    *node = graph->add(*child);
  });
}

CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle* handle, CUgraph graph,
                                        CUcontext context, unsigned first_value, unsigned flags) {
  return in_context([&] {
    expect(context != nullptr && first_value == 1 && flags == CU_GRAPH_COND_ASSIGN_DEFAULT,
           "each launch starts with the condition true");
    *handle =
        std::bit_cast<uint64_t>(graph->conditions.emplace_back(std::make_shared<bool>()).get());
  });
}

CUresult cuGraphAddNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* /*before*/,
                        const CUgraphEdgeData* /*edges*/, size_t count,
                        CUgraphNodeParams* parameters) {
  return in_context([&] {
    CUDA_CONDITIONAL_NODE_PARAMS& loop = parameters->conditional;
    expect(count == 0 && parameters->type == CU_GRAPH_NODE_TYPE_CONDITIONAL &&
               loop.type == CU_GRAPH_COND_TYPE_WHILE && loop.size == 1,
           "it is a WHILE node, whose edges are added apart");
    const auto body = std::make_shared<CUgraph_st>();
    const auto listed = std::make_shared<CUgraph>(body.get());
    loop.phGraph_out = listed.get();
    *node = graph->add([body, listed, runs = std::bit_cast<bool*>(loop.handle)] {
      while (*runs && !fake::settings().dry) (*body)();
    });
  });
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
                                const CUgraphEdgeData* edges, size_t count) {
  return in_context([&] {
    for (size_t at = 0; at < count; ++at) {
      const CUgraphEdgeData edge = edges != nullptr ? edges[at] : CUgraphEdgeData{};
      const bool is_programmatic = edge.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
      expect(from[at]->graph == graph && to[at]->graph == graph, "both nodes are in the graph");
      expect(std::ranges::count(from[at]->successors, to[at]->index) == 0, "the edge is new");
      expect(edge.to_port == 0 && std::ranges::count(edge.reserved, 0) == sizeof(edge.reserved) &&
                 is_programmatic == (edge.from_port != CU_GRAPH_KERNEL_NODE_PORT_DEFAULT),
             "an edge's ports suit its type");
      expect(!is_programmatic ||
                 (from[at]->kernel() && to[at]->kernel() && to[at]->kernel()->grid.clusters),
             "a programmatic edge joins kernels, of which the second can wait for the first");
      from[at]->successors.push_back(to[at]->index);
      ++to[at]->predecessors;
      graph->programmatic_edges += is_programmatic ? 1 : 0;
    }
  });
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  return in_context([&] {
    const std::vector<size_t> order = graph->random_order();
    expect(flags == 0 && order.size() == graph->nodes.size(), "the graph has no cycle");
    fake::Observations& observed = fake::observed();
    observed.nodes = std::ssize(order);
    observed.programmatic_edges = graph->programmatic_edges;
    observed.edges = observed.depth = 0;
    std::vector<int64_t> depths(order.size(), 1);
    for (const size_t node : order) {
      observed.depth = std::max(observed.depth, depths[node]);
      for (const size_t next : graph->nodes[node].successors) {
        depths[next] = std::max(depths[next], depths[node] + 1);
        ++observed.edges;
      }
    }
    *executable = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph), graph};
    ++observed.instantiations;
    ++observed.graphs;
  });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* kernel) {
  return in_context([&] {
    expect(node->graph == executable->source && node->kernel() != nullptr,
           "the node is a kernel of the graph that was instantiated");
    // The launches that are waiting keep what they had.
    if (executable->graph.use_count() > 1)
      executable->graph = std::make_shared<CUgraph_st>(*executable->graph);
    fake::KernelLaunch launch = launch_of(*kernel);
    launch.grid.cluster = node->kernel()->grid.cluster;
    executable->graph->nodes[node->index].work = std::move(launch);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return in_context([&] {
    delete executable;
    --fake::observed().graphs;
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return in_context([&] { fake::enqueue(stream, [graph = executable->graph] { (*graph)(); }); });
}
