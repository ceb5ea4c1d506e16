// The steps of a program as they are added: gives each stored value a layout and a kernel, and
// merges that kernel into an earlier one where it can.
#pragma once

#include <unordered_map>
#include <vector>

#include "ir/target.hpp"
#include "program/lowering/inliner.hpp"

namespace hotloop::lowering {

class Scheduler {
 public:
  Scheduler(const Roles& roles, const Target& target) : roles_(roles), target_(target), lists_(1) {}

  Stock stock;

  const Target& target() const { return target_; }
  const Role& role_of(const ir::Value& x) const { return roles_.at(&x.node()); }

  /// A logical kernel with one store, of the elements of `x`, whose storage and coordinates are not
  /// set yet.
  LogicalKernel read(const ir::Value& x);

  /// As `read`, but from the operands of `x`, which may be a reduction.
  LogicalKernel compute(const ir::Value& x);

  /// The elements of the int64 `x`, as a coordinate below `extent` at each point of `logical`.
  ir::Dim coordinate(LogicalKernel& logical, const ir::Value& x, const ir::Dim& extent);

  /// The kernel of this list that writes all of `storage`, with that store alone.
  std::optional<LogicalKernel> kernel_writing(BufferId storage) const;

  /// The order of the outer axes in which the logical kernel's main input lies.
  std::vector<size_t> natural_order(const LogicalKernel& logical) const;

  /// Makes the storage of `x`, in `order` unless its readers want another.
  BufferId place(const ir::Value& x, std::vector<size_t> order);

  BufferId add_storage(Buffer::Kind kind, DType dtype, const ir::Shape& shape,
                       std::vector<size_t> order, int64_t pitch = 1);

  /// Points the logical kernel's store at `storage`, with a cast if need be.
  void direct(LogicalKernel& logical, BufferId storage, ir::Shape coordinates,
              LogicalStore::Coverage coverage = LogicalStore::Coverage::Whole) const;

  /// Copies `x` to all of `storage`.
  void copy(const ir::Value& x, BufferId storage);

  void add_kernel(LogicalKernel logical, const ir::Value& cause);
  void add_step(LogicalStep step, const ir::Value& cause);

  /// Steps added between these two form a list of their own, which is returned.
  void begin_list() { lists_.emplace_back(); }
  size_t depth() const { return lists_.size() - 1; }
  std::vector<LogicalStep> end_list();

 private:
  struct List {
    std::vector<LogicalStep> steps;
    std::unordered_map<BufferId, size_t> last_writers;
  };

  /// Puts the kernel into one of the latest steps from `first` on, if that has the same domain.
  std::optional<size_t> merge_into_neighbour(const LogicalKernel& logical, size_t first);
  void note_writes(const LogicalStep& step, size_t position, bool nested);

  const Roles& roles_;
  const Target& target_;
  std::vector<List> lists_;
};

}  // namespace hotloop::lowering
