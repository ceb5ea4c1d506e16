// Calls the builders of a segment's operations, and knows what each slot stands for.
#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "ir/host_value.hpp"
#include "ir/symbols.hpp"
#include "onnx/counts.hpp"
#include "onnx/item.hpp"
#include "onnx/row_demand.hpp"

namespace hotloop::onnx {

/// Thrown when an operation cannot be built until the operations before it have run.
struct NeedsData {
  ir::Values settling;  ///< See Context::wait_for.
  Slot slot = kNoSlot;  ///< That is to hold them.
};

/// Thrown when a control-flow operation cannot be part of one program.
struct NeedsHost {};

/// The reason is a state that leaves a loop's body with another shape than it came with.
struct ChangesShape : NeedsHost {};

/// The values that exist before the operations being imported: the model's inputs, and the results
/// of earlier programs. Each becomes an input of the graph when it is first asked for.
class Arguments {
 public:
  virtual ~Arguments() = default;
  virtual ir::SymbolTable& symbols() = 0;

  /// What the slot holds. A sequence's tensors are not looked at yet.
  virtual Item item(Slot slot) = 0;

  /// The tensors of the slot's sequence, stacked as one input if they are alike.
  virtual Sequence open(Slot slot) = 0;

  /// The same as one input, end to end along `axis`. It is absent if they cannot be taken so.
  virtual ir::Value joined(Slot slot, int64_t axis) = 0;

  /// The same as an input each. A slot that holds nothing has none.
  virtual ir::Values each(Slot slot) = 0;

  /// The elements of the graph's input `index`, as symbols.
  virtual ir::Shape elements(size_t index) = 0;
};

class Importer {
 public:
  Importer(const Plan& plan, Arguments& arguments, size_t counts_on_device = 0)
      : plan_(plan), arguments_(arguments), counts_(counts_on_device) {}

  const Plan& plan() const { return plan_; }
  ir::SymbolTable& symbols() const { return arguments_.symbols(); }
  ir::HostValues& host_values() { return host_values_; }
  Counts& counts() { return counts_; }

  Item item(Slot slot);
  void bind(Slot slot, Item item);

  /// Binds the operation's outputs. It `leads` if it is the segment's first, so that waiting for
  /// the operations before it would gain nothing. Throws DependsOnCount if it needs a size that
  /// has been left on the device.
  void build(const Operation& operation, bool leads = false);

  /// Builds a body in place and returns its outputs. Throws NeedsHost if it is not one segment.
  Items build_body(const Block& body, const Items& inputs);

  /// As `build_body`, for the branch that an If is known to take. If the branch must wait, and
  /// little work leads up to that, it throws NeedsData. The If is then built again after the wait.
  Items build_branch(const Block& branch);

  /// Whether one of the operations after the first may wait, and does not depend on the first.
  static bool has_later_waits(std::span<const Operation> operations);

  /// What else there is to wait for, now that the first of these operations must wait: the values
  /// that later ones would settle, if they follow from what is here already with little work.
  std::vector<NeedsData> later_needs(std::span<const Operation> operations);

  /// As `build_body`, for some of the operations of a body whose inputs are bound.
  void build_part(const std::vector<const Operation*>& operations);

  /// The sequence without a `held` part.
  Sequence opened(Sequence sequence);

  /// A sequence that has the same concatenation along `axis`. Where it can, one tensor stands for
  /// the whole `held` part, so that the program depends neither on their number nor on their sizes.
  Sequence joined(Sequence sequence, int64_t axis);

  /// Each of the sequence's tensors. It specialises their number.
  ir::Values tensors_of(const Sequence& sequence);

  /// The elements of `x` on the host. Throws NeedsData if they are not there yet.
  ir::Shape elements_of(const ir::Value& x);

  /// Whether a tensor that the operation reads has a count in its shape.
  bool reads_count(const Operation& operation) const;

  /// Whether the operation that is being built can use these as sizes or in index arithmetic.
  bool may_use(const ir::Shape& dims) const;

  ir::Values settled(const Operation& operation);

  /// The slots of the settled values that operations have used, in order.
  const std::vector<Slot>& used_settled() const { return used_settled_; }

  /// The lists that NonZero and Compress have made so far, by their masks.
  std::unordered_map<ir::Value, ir::Value, ir::ValueHash>& true_positions() { return positions_; }

  /// See RowDemand::of.
  int64_t rows_used(Slot slot);

  ir::Value entropy();

  /// Whether what is built now is outside all loops, in a model that draws no random numbers.
  bool is_plain() const { return iterations_.empty() && plan_.entropy == kNoSlot; }

  /// What is built while the result lives is the body of the loop with this counter.
  ScopedValue<ir::Shape> enter_loop(const ir::Dim& iteration) {
    ir::Shape nested = iterations_;
    nested.push_back(iteration);
    return {iterations_, std::move(nested)};
  }

 private:
  Item import(Slot slot);
  void build_constants(Slot slot);
  bool may_repeat(const ir::Values& values, uint64_t first_serial) const;

  const Plan& plan_;
  Arguments& arguments_;
  ir::HostValues host_values_{[this](size_t index) { return arguments_.elements(index); }};
  Counts counts_;
  std::optional<RowDemand> row_demand_;
  std::unordered_map<Slot, Item> items_;
  std::map<Slot, Sequence> opened_;
  std::unordered_map<ir::Value, ir::Value, ir::ValueHash> positions_;
  std::unordered_set<uint64_t> sizes_not_empty_;  ///< Their hashes.

  std::vector<Slot> used_settled_;
  ir::Shape iterations_;
  uint64_t draws_ = 0;
  bool leading_ = false;
  bool takes_counts_ = false;  ///< Like `leading_`, of the operation that is being built.
};

}  // namespace hotloop::onnx
