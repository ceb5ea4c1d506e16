// A run of a block's operations as one graph of primitives. Most models are a single segment. One
// ends early where a size, a branch or a trip count depends on data that is on the device.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "ir/graph.hpp"
#include "ir/symbols.hpp"
#include "onnx/plan.hpp"
#include "runtime/segments/frame.hpp"

namespace hotloop::runtime {

/// What a segment takes from a frame, and what it assumes of that.
struct Signature {
  struct Form {
    Slot slot;
    size_t kind;                   ///< The index of the Datum's alternative.
    std::optional<size_t> length;  ///< Of a sequence whose tensors are used one by one.
  };

  /// One of the graph's inputs.
  struct Argument {
    Slot slot;

    /// Its position, if the slot holds a sequence. With none, it is all of them: joined along
    /// that axis, or else stacked.
    std::optional<size_t> element = {};
    std::optional<int64_t> joined_axis = {};

    DType dtype = {};
    std::vector<std::optional<int64_t>> sizes = {};
    std::optional<size_t> used_axis = {};  ///< As in Held, like the next.
    bool is_writable = false;
  };

  std::vector<Form> forms;
  std::vector<Argument> arguments;
  std::vector<Link> links;

  bool admits(const Frame& frame) const;

  /// The graph's inputs, from a frame that is admitted.
  std::vector<Tensor> arguments_in(const Frame& frame, const ToHost& to_host) const;
};

/// How to put a result together once the graph has run.
struct Recipe {
  struct Output {
    size_t index;
  };
  struct Argument {
    size_t index;
  };
  struct Numbers {
    DType dtype;
    std::vector<int64_t> shape;
    ir::Shape elements;
  };
  /// A tensor whose sizes only the device knew: the start of a vector, and those sizes.
  struct Start {
    Output elements;
    Output shape;
    bool is_for_caller;  ///< It is then copied, if the caller wants it on the host.
  };
  using Part = std::variant<Output, Argument, Numbers, Start, Tensor>;

  Slot slot;
  enum class Kind : uint8_t { Nothing, Tensor, Sequence } kind = Kind::Nothing;
  uint64_t fixed_axes = 0;

  // As in Sequence. A tensor is the only entry of `parts`.
  std::optional<Slot> held;
  bool copies_held = false;  ///< To the host, for the caller to own.
  std::optional<Output> stacked;
  std::vector<Part> parts;

  bool is_in_place = false;  ///< The tensor is an argument, which the program has updated.
  /// How much of that is then in use along `axis`, if it has room to grow.
  std::optional<ir::Dim> length;
  size_t axis = 0;

  /// `results` is where the caller wants the model's outputs.
  Held make(const Frame& frame, std::span<const Tensor> arguments, std::span<const Tensor> outputs,
            std::span<const int64_t> symbols, Memory results, const ToHost& to_host) const;
};

struct Segment {
  enum class Ending : uint8_t {
    Finished,     ///< The results are the block's outputs.
    Wait,         ///< The next segment starts at `stop`.
    ControlFlow,  ///< The host must run the control-flow operation at `stop`.
  };

  std::unique_ptr<ir::SymbolTable> symbols = std::make_unique<ir::SymbolTable>();
  Signature signature;
  ir::Graph graph;
  std::vector<Memory> placement;
  std::vector<Memory> gpu_placement;  ///< For a caller who wants results in GPU memory.
  std::vector<Recipe> results;
  Ending ending = Ending::Finished;
  size_t stop = 0;
  std::vector<Slot> spent;  ///< Of the settled values that its operations use up.

  /// Whether the graph computes every output of the model as a tensor, in order, and is the same
  /// whatever values its inputs hold.
  bool is_whole_call() const;

  /// The value of each symbol, for the graph's inputs in one call.
  std::vector<int64_t> symbols_for(const Frame& frame, std::span<const Tensor> arguments,
                                   const ToHost& to_host) const;
};

/// Imports as many operations as it can from `start` on, for calls like the one that `frame` holds.
/// `waits_are_dear` is as in Target.
Segment import_segment(const onnx::Plan& plan, const onnx::Block& block, size_t start,
                       const Frame& frame, const ToHost& to_host, bool waits_are_dear = false);

}  // namespace hotloop::runtime
