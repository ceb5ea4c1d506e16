// Carries a call's inputs to the device and its results back.
//
// Small host tensors pass through the execution context's mailbox, which kernels in the graph read
// and write. The others are copied on the stream, before and after the graph: inputs by way of
// staging unless they are pinned, results straight into their own memory. A tensor that the layout
// points at is not copied.
#pragma once

#include <algorithm>
#include <vector>

#include "cuda/replay/compiled_program.hpp"

namespace hotloop::cuda {

inline Memory placement_of(const Call& call, size_t output) {
  return call.placement.empty() ? Memory::Host : call.placement[output];
}

class Ports {
 public:
  /// Serves every call with the sizes and the kinds of memory of this one. It may move the
  /// smallest outputs of `layout` into the mailbox.
  Ports(const CompiledProgram& program, const Call& call, Layout& layout,
        ExecutionContext& context);

  /// The kernel that moves tensors through the mailbox, with no work.
  static Launch copy_kernel();

  /// What must run before and after the program's own tasks.
  std::vector<Task> first_tasks() const;
  std::vector<Task> last_tasks() const;

  /// Whether anything crosses the bus on the stream, before or after the graph.
  bool transfers_inputs() const { return std::ranges::any_of(inputs_, &Route::is_transfer); }
  bool transfers_outputs() const { return std::ranges::any_of(outputs_, &Route::is_transfer); }

  void send(std::span<const Tensor> inputs, CopyTeam::Job& copies) const;

  std::vector<Tensor> new_results() const;

  /// Starts the copies into the results.
  void start_fetching(std::span<const Tensor> results) const;

  /// Completes the results, once the execution context has been waited for.
  void finish_fetching(std::span<const Tensor> results) const;

 private:
  struct Route {
    BufferId buffer;
    Range range;  ///< Empty if nothing needs to move.
    DType dtype;
    std::vector<int64_t> shape;
    Memory memory;
    std::byte* mailbox = nullptr;
    std::optional<size_t> staging;  ///< An offset.

    bool is_transfer() const {
      return memory == Memory::Host && mailbox == nullptr && range.bytes > 0;
    }
  };

  bool is_borrowed(const Route& route, const Tensor& tensor) const {
    return layout_.addresses[route.buffer] == address_of(tensor.data());
  }

  void stage(const Route& route, const Tensor& input, CopyTeam::Job& copies) const;
  static std::vector<Task> copy_tasks(const std::vector<Route>& routes, bool inward);

  Runtime& runtime_;
  ExecutionContext& context_;
  const Layout& layout_;
  std::vector<Route> inputs_;
  std::vector<Route> outputs_;
  size_t staging_bytes_ = 0;
};

}  // namespace hotloop::cuda
