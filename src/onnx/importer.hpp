// Calls the builders of a segment's operations, and knows what each slot stands for.
#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "ir/host_value.hpp"
#include "onnx/item.hpp"
#include "runtime/segments/segment.hpp"

namespace hotloop::onnx {

/// Thrown when an operation cannot be built until the operations before it have run.
struct NeedsData {
  ir::Values settling;  ///< See Context::wait_for.
};

/// Thrown when a control-flow operation cannot be part of one program.
struct NeedsHost {};

class Importer {
 public:
  /// Fills in the segment's symbols, signature and inputs as the slots of `frame` are first used.
  Importer(const Plan& plan, const Frame& frame, const ToHost& to_host, Segment& segment);

  const Plan& plan() const { return plan_; }
  ir::SymbolTable& symbols() const { return *segment_.symbols; }
  ir::HostValues& host_values() { return host_values_; }

  Item item(Slot slot);
  void bind(Slot slot, Item item);

  /// Binds the operation's outputs. It `leads` if it is the segment's first, so that waiting for
  /// the operations before it would gain nothing.
  void build(const Operation& operation, bool leads = false);

  /// Builds a body in place and returns its outputs. Throws NeedsHost if it is not one segment.
  Items build_body(const Block& body, const Items& inputs);

  /// As `build_body`, for some of the operations of a body whose inputs are bound.
  void build_part(const std::vector<const Operation*>& operations);

  /// The sequence without a `held` part.
  Sequence opened(Sequence sequence);

  /// Each of the sequence's tensors. It specialises their number.
  ir::Values tensors_of(const Sequence& sequence);

  /// The elements of `x` on the host. Throws NeedsData if they are not there yet.
  ir::Shape elements_of(const ir::Value& x);

  ir::Values settled(const Operation& operation);
  ir::Value entropy();

  /// Marks what is built during its life as the body of the loop with this counter.
  class InLoop {
   public:
    InLoop(Importer& importer, const ir::Dim& iteration) : iterations_(importer.iterations_) {
      iterations_.push_back(iteration);
    }
    InLoop(const InLoop&) = delete;
    InLoop& operator=(const InLoop&) = delete;
    ~InLoop() { iterations_.pop_back(); }

   private:
    ir::Shape& iterations_;
  };

 private:
  Item import(Slot slot);
  void build_constants(Slot slot);
  Signature::Form& form_of(Slot slot);
  ir::Value add_argument(Slot slot, std::optional<size_t> element, const Tensor& tensor);
  ir::Values add_each_argument(Slot slot);
  ir::Dim shared_by_name(Slot slot, size_t axis, const ir::Dim& size);
  ir::Shape read_input(size_t index);

  const Plan& plan_;
  const Frame& frame_;
  const ToHost& to_host_;
  Segment& segment_;
  ir::HostValues host_values_;
  std::unordered_map<Slot, Item> items_;
  std::unordered_map<Slot, size_t> form_positions_;
  std::map<Slot, Sequence> opened_;
  std::map<std::string, ir::Dim> named_sizes_;
  std::vector<Tensor> arguments_;
  ir::Shape iterations_;
  uint64_t draws_ = 0;
  bool leading_ = false;
};

}  // namespace hotloop::onnx
