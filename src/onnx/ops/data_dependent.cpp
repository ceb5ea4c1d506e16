// Operators whose results have a size that depends on data. Each works in buffers of the largest
// possible size, and then takes as many entries as it has counted.
#include "onnx/ops/data_dependent.hpp"

#include <algorithm>
#include <bit>

#include "ir/rounding.hpp"
#include "onnx/importer.hpp"
#include "onnx/ops/counted_loop.hpp"
#include "onnx/ops/families.hpp"
#include "onnx/ops/tables.hpp"

namespace hotloop::onnx {
namespace {

Value integer(int64_t number) { return ir::scalar(Dim(number)); }

/// The number of true elements in a vector, and a vector as long that starts with their positions.
Values compact(const Value& keep) {
  const Value ones = cast(keep, DType::Int64);
  if (keep.size(0) == 0) return {integer(0), ones};
  const Value ranks = prefix(ScalarOp::Add, ones, 0);
  const Value positions =
      scatter_distinct(ir::full(keep.shape(), DType::Int64, 0), where(keep, ranks - 1, integer(-1)),
                       arange(keep.size(0)));
  return {take(ranks, 0, keep.size(0) - 1), positions};
}

Dim settled_count(const Context& node, const Value& count) {
  return size_or_zero(node.dim_of(count));
}

Value first_of(const Value& x, const Dim& count) { return slice(x, 0, 0, count); }

/// Cuts the last axis, which is not empty, into runs of `run` elements and a last that may be
/// shorter. `summarize` makes [..., runs, elements] into [..., runs]. No read needs a bounds check.
Value over_runs(const Value& x, int64_t run, const std::function<Value(const Value&)>& summarize) {
  const auto part = [&](const Dim& start, const Dim& runs, const Dim& length) {
    const Shape shape = join(with(x.shape(), -1, runs), {length});
    return summarize(reshape(slice(x, -1, start, runs * length), shape));
  };
  const Dim full_runs = size_or_zero(floor_div(x.size(-1) - 1, run));
  const Value last = part(full_runs * run, 1, mod(x.size(-1) - 1, run) + 1);
  return full_runs.is(0) ? last : ir::concat({part(0, full_runs, run), last}, -1);
}

/// The coordinates in `shape` of row-major positions, as one vector for each axis.
Values unflattened(Value positions, const Shape& shape) {
  Values coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    const Value size = ir::scalar(max(shape[axis], 1));
    coordinates[axis] = axis == 0 ? positions : map(ScalarOp::Remainder, {positions, size});
    positions = positions / size;
  }
  return coordinates;
}

// A long vector is packed into words of a bit for each element. The running count is then over the
// words, and only the positions that are found take work of their own.

constexpr int64_t kShortestPacked = int64_t{1} << 16;
constexpr int64_t kWordBits = 16;
constexpr uint32_t kWords = uint32_t{1} << kWordBits;

/// The number of true elements, the words, and how many true elements lie before each word.
Values pack(const Value& keep) {
  const Value words = over_runs(keep, kWordBits, [](const Value& bits) {
    const Value values = cast(shift_left(integer(1), arange(bits.size(1))), DType::Int32);
    return squeeze(sum(select(bits, values, 0), {1}), 1);
  });
  std::vector<int64_t> ones(kWords);
  for (uint32_t word = 0; word < kWords; ++word) ones[word] = std::popcount(word);
  const Value counts = gather(table_of(ones, DType::UInt8), 0, cast(words, DType::Int64));
  const Value ends = prefix(ScalarOp::Add, cast(counts, DType::Int64), 0);
  return {take(ends, 0, ends.size(0) - 1), words, ends - cast(counts, DType::Int64)};
}

/// [words, ranks]: where a word's set bit of each rank is.
Value set_bit_table() {
  std::vector<int64_t> places(kWords * kWordBits);
  for (uint32_t word = 0; word < kWords; ++word) {
    int64_t entry = word * kWordBits;
    for (uint32_t rest = word; rest != 0; rest &= rest - 1)
      places[entry++] = std::countr_zero(rest);
  }
  return reshape(table_of(places, DType::UInt8), {kWords, kWordBits});
}

Value unpacked_positions(const Value& words, const Value& before, const Dim& count) {
  if (count.is(0)) return ir::full({0}, DType::Int64, 0);
  const Value firsts = scatter_distinct(ir::full({count}, DType::Int64, 0),
                                        select(less(0, words), before, -1), arange(words.size(0)));
  const Value word = prefix(ScalarOp::Max, firsts, 0);
  const Value rank = arange(count) - gather(before, 0, word);
  const Value bit =
      read_at(set_bit_table(), {count}, {cast(gather(words, 0, word), DType::Int64), rank});
  return word * kWordBits + cast(bit, DType::Int64);
}

Value find_true_positions(const Context& node, const Value& x) {
  const Value flat = flattened(x);
  const Value keep =
      filled(x.dtype() == DType::Bool ? flat : ~equal(flat, 0), 0, zero(DType::Bool));
  const auto [count, list] = settle_list(node, keep.size(0), [&] {
    return at_most(kShortestPacked, keep.size(0)) ? pack(keep) : compact(keep);
  });
  if (list.size() == 1) return first_of(list[0], count);
  return unpacked_positions(list[0], broadcast_to(list[1], list[0].shape()), count);
}

/// The row-major positions of the elements that are not zero. Exporters ask for them again for each
/// use of a mask. One answer for all is less work, and gives lists that plainly have one length.
Value true_positions(const Context& node, const Value& x) {
  auto& found = node.importer().true_positions();
  if (const auto known = found.find(x); known != found.end()) {
    node.settled();  // Whatever this node has waited for is used up.
    return known->second;
  }
  const Value positions = find_true_positions(node, x);
  return found[x] = positions;
}

Results non_zero(const Context& node) {
  const Value x = node.input(0);
  const Value positions = true_positions(node, x);
  if (x.rank() == 0) return ir::full({0, positions.size(0)}, DType::Int64, 0);
  return stack(unflattened(positions, x.shape()), 0);
}

Results compress(const Context& node) {
  const Value x = node.has("axis") ? node.input(0) : flattened(node.input(0));
  const int64_t axis = node.integer("axis", 0);
  const Value condition = node.input(1);
  if (condition.rank() != 1 || condition.dtype() != DType::Bool) {
    fail<ModelError>("its condition must be a vector of bools");
  }
  const Value keep = first_of(condition, min(condition.size(0), x.size(axis)));
  return gather(x, axis, true_positions(node, keep));
}

/// The stable order of the rows of a matrix, compared as words are.
Value lexical_order(const Context& node, const Value& rows) {
  const Dim& columns = rows.size(1);
  const auto by_column = [&](const Dim& iteration, const Values& order) {
    const Value keys = gather(take(rows, 1, columns - 1 - iteration), 0, order[0]);
    return LoopValues{{gather(order[0], 0, arg_sort(keys, 0, false))}};
  };
  const Value unsorted = arange(rows.size(0));
  return columns == 0 ? unsorted : counted_loop(node, columns, {unsorted}, by_column).states[0];
}

/// The number of distinct rows, then for each where it first occurs, for each row which of them it
/// is, and how often each occurs. Distinct rows are in ascending order, or in that of appearance.
Values distinct_rows(const Context& node, const Value& rows, bool sorted) {
  const Dim& length = rows.size(0);
  const Value zeros = ir::full({length}, DType::Int64, 0);
  if (length == 0) return {integer(0), zeros, zeros, zeros};
  const Value position = arange(length);
  const Value order = lexical_order(node, rows);
  const Value current = gather(rows, 0, order);
  const Value previous = gather(current, 0, maximum(position - 1, 0));

  // All NaNs count as one value.
  const Value both_nan = is_nan(current) & is_nan(previous);
  const Value differs = reduce(ScalarOp::Max, ~(equal(current, previous) | both_nan), {1});
  const Value starts = squeeze(differs, 1) | equal(position, 0);
  const Value group = prefix(ScalarOp::Add, cast(starts, DType::Int64), 0) - 1;

  const auto of_starts = [&](const Value& values) {
    return scatter_distinct(zeros + ir::scalar(length), where(starts, group, integer(-1)), values);
  };
  Value firsts = of_starts(order);
  Value inverse = scatter_distinct(zeros, order, group);
  const Value begins = of_starts(position);
  Value counts =
      ir::concat({slice(begins, 0, 1, length - 1), reshape(ir::scalar(length), {1})}, 0) - begins;
  if (!sorted) {
    const Value by_appearance = arg_sort(firsts, 0, false);
    firsts = gather(firsts, 0, by_appearance);
    counts = gather(counts, 0, by_appearance);
    inverse = gather(scatter_distinct(zeros, by_appearance, position), 0, inverse);
  }
  return {take(group, 0, length - 1) + 1, firsts, inverse, counts};
}

Results unique(const Context& node) {
  const Value x = node.has("axis") ? node.input(0) : flattened(node.input(0));
  const int64_t axis = node.integer("axis", 0);
  const Values settled = settle(node, [&] {
    const Value moved = move_axis(pinned(x), axis, 0);
    const Dim columns = ir::count_of(std::span(moved.shape()).subspan(1));
    return distinct_rows(node, reshape(moved, {moved.size(0), columns}), node.flag("sorted", true));
  });
  const Dim count = settled_count(node, settled[0]);
  const Value firsts = first_of(settled[1], count);
  return {gather(x, axis, firsts), firsts, settled[2], first_of(settled[3], count)};
}

constexpr Operator kOperators[] = {
    {"Compress", 9, compress, "axis", "", kWaits},
    {"NonZero", 9, non_zero, "", "", kWaits},
    {"Unique", 11, unique, "axis sorted", "", kWaits},
};

}  // namespace

Values settle(const Context& node, const std::function<Values()>& compute) {
  Values values = node.settled();
  if (!values.empty()) return values;
  values = compute();
  if (!node.importer().host_values().demand(values[0])) node.wait_for(values);
  return values;
}

Listed settle_list(const Context& node, const Dim& most, const std::function<Values()>& compute) {
  Importer& importer = node.importer();
  const auto keep = [&](const Value& count, const Dim& room, bool has_waited) {
    if (!importer.is_plain()) return std::optional<Dim>();
    return importer.counts().keep(
        {count, room, has_waited, importer.reads_count(node.operation())});
  };
  const auto listed = [](const Dim& count, const Values& values) {
    return Listed{count, {values.begin() + 1, values.end()}};
  };
  // The room that a list is padded to after a wait changes in steps, so that it seldom does.
  const int64_t step = std::clamp<int64_t>(std::bit_ceil<uint64_t>(most.hint() / 32), 16, 4096);

  if (const Values settled = node.settled(); !settled.empty()) {
    const Shape count_and_room = node.dims_of(settled[0]);
    const std::optional<Dim> count =
        keep(take(settled[0], 0, 0), max(count_and_room[1], step), true);
    return listed(count ? *count : size_or_zero(count_and_room[0]), settled);
  }
  Values values = compute();
  if (importer.host_values().demand(values[0]))
    return listed(settled_count(node, values[0]), values);
  if (const std::optional<Dim> count = keep(values[0], most, false)) return listed(*count, values);
  values[0] =
      stack({values[0], (values[0] + integer(step - 1)) / integer(step) * integer(step)}, 0);
  node.wait_for(values);
}

Value flattened(const Value& x) { return reshape(x, {ir::count_of(x.shape())}); }

Family data_dependent_operators() { return kOperators; }

}  // namespace hotloop::onnx
