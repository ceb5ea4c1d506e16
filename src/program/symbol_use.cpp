#include "program/symbol_use.hpp"

#include <algorithm>
#include <functional>
#include <set>

namespace hotloop {
namespace {

/// Steps are taken apart whole, so that a new member cannot be forgotten here.
struct Finder {
  const std::function<bool(const ir::Dim&)>& test;

  bool any(const auto&... parts) const { return ((*this)(parts) || ...); }

  bool operator()(const ir::Dim& dim) const { return test(dim); }
  bool operator()(const Instruction& instruction) const { return any(instruction.index); }
  bool operator()(const Store& store) const { return any(store.offset); }
  bool operator()(const View& view) const { return any(view.offset, view.strides); }
  bool operator()(const Step& step) const { return std::visit(*this, step.work); }

  bool operator()(const std::ranges::range auto& items) const {
    return std::any_of(items.begin(), items.end(), *this);
  }

  bool operator()(const Kernel& kernel) const {
    const auto& [outer, inner, instructions, stores] = kernel;
    return any(outer, inner, instructions, stores);
  }

  bool operator()(const MatMulStep& step) const {
    const auto& [batch, rows, columns, depth, a, b, epilogue, packing, prologue, twin, exact,
                 has_many_rows] = step;
    return any(batch, rows, columns, depth, a, b, epilogue) || (prologue && any(*prologue));
  }

  bool operator()(const ConvStep& step) const {
    const auto& [batch, input_size, output_size, pads, taps, strides, dilations, channels, filters,
                 groups, image, weights, epilogue] = step;
    return any(batch, input_size, output_size, pads, image, weights, epilogue);
  }

  bool operator()(const AttentionStep& step) const {
    const auto& [batch, query_rows, key_rows, width, scale, queries, keys, values, bias, ends,
                 epilogue, prologues] = step;
    return any(batch, query_rows, key_rows, queries, keys, values, epilogue, prologues) ||
           (bias && any(*bias)) || (ends && any(*ends));
  }

  bool operator()(const PrefixStep& step) const {
    const auto& [combine, rows, length, width, source, target] = step;
    return any(rows, length, width);
  }

  bool operator()(const SortStep& step) const {
    const auto& [descending, rows, length, source, target] = step;
    return any(rows, length);
  }

  bool operator()(const ScatterStep& step) const {
    const auto& [combine, distinct, count, width, positions, updates, target] = step;
    return any(count, width);
  }

  bool operator()(const SuppressStep& step) const {
    const auto& [groups, classes, length, most, boxes, scores, overlap, least, target] = step;
    return any(groups, classes, length, most);
  }

  bool operator()(const LoopStep& step) const {
    const auto& [iteration, trips, body, condition] = step;
    return any(trips, body);
  }
};

}  // namespace

bool has_size(const Step& step, const std::function<bool(const ir::Dim&)>& test) {
  return Finder{test}(step);
}

bool uses_symbols(const Step& step) {
  return has_size(step, [](const ir::Dim& dim) { return dim.mentions(ir::AtomKind::Symbol); });
}

std::vector<size_t> symbols_in(const Step& step) {
  std::set<size_t> ids;
  has_size(step, [&](const ir::Dim& dim) {
    dim.visit([&](const ir::Atom& atom) {
      if (atom.kind == ir::AtomKind::Symbol) ids.insert(atom.id);
    });
    return false;
  });
  return {ids.begin(), ids.end()};
}

bool uses_bounded_sizes(const Step& step, const Program& program) {
  return !program.bounds.empty() &&
         has_size(step, [&](const ir::Dim& dim) { return program.is_bounded(dim); });
}

}  // namespace hotloop
