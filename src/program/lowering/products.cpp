#include "program/lowering/products.hpp"

#include <algorithm>

#include "base/dtype.hpp"
#include "ir/composites.hpp"
#include "ir/match.hpp"

namespace hotloop::lowering {

using namespace ir;

namespace {

constexpr int64_t kMostPaddingBytes = 1 << 20;

/// A prologue needs a guard on the rows, and a small model should not compile twice for that.
constexpr int64_t kLeastWeightsForPrologue = 1 << 18;

Shape permuted(const Shape& list, const std::vector<size_t>& order) {
  Shape result;
  for (const size_t axis : order) result.push_back(list[axis]);
  return result;
}

/// Of a constant shape, with its axes in this order.
int64_t rows_of(Shape shape, const std::vector<size_t>& order) {
  shape[order.back()] = 1;
  return count_of(shape).constant();
}

}  // namespace

std::optional<View> ProductLowering::in_place(const Value& x, const std::vector<size_t>& order,
                                              DType dtype, Contiguous need) const {
  const Value& source = operand_source(x);
  const auto placed = scheduler_.stock.placements.find(source);
  if (placed == scheduler_.stock.placements.end()) return std::nullopt;
  const Storage& storage = scheduler_.stock.storages[placed->second.storage];
  const Shape coordinates = source == x ? axes_of(x.shape()) : x.as<Reindex>()->coordinates;
  const std::optional<Affine> affine =
      as_affine(offset_at(placed->second.at(coordinates), storage.strides), x.rank());
  if (!affine || storage.dtype != dtype) return std::nullopt;
  View view{placed->second.storage, affine->offset, permuted(affine->strides, order)};
  if (need == Contiguous::Anywhere) return view;

  const Shape shape = permuted(x.shape(), order);
  size_t unit = x.rank() - 1;
  const auto is_unit = [&](size_t axis) { return view.strides[axis].is(1) || shape[axis].is(1); };
  if (!is_unit(unit) && need == Contiguous::EitherOfLastTwo) --unit;
  if (!is_unit(unit)) return std::nullopt;
  const int64_t alignment = std::max<int64_t>(
      scheduler_.target().operand_alignment / static_cast<int64_t>(size_of(dtype)), 1);
  if (!exact_div(view.offset, alignment)) return std::nullopt;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    Dim& stride = view.strides[axis];
    if (axis == unit) {
      stride = 1;
    } else if (shape[axis].is(1)) {
      stride = round_up(storage.count, alignment);
    } else if (stride.is(0) ? axis + 2 >= x.rank() || need == Contiguous::Image
                            : stride.hint() < 0 || !proven_at_most(0, stride) ||
                                  !exact_div(stride, alignment)) {
      return std::nullopt;
    }
  }
  return view;
}

View ProductLowering::operand(const Value& x, const std::vector<size_t>& order, Contiguous need) {
  const Target& target = scheduler_.target();
  const DType dtype = need != Contiguous::Anywhere ? target.stored_operand(x.dtype()) : x.dtype();
  const bool is_static = scheduler_.role_of(x).is_static;
  if (!is_static) {
    if (std::optional<View> view = in_place(x, order, dtype, need)) return *view;
  }
  const std::tuple key(ValueHash()(x), order, dtype);
  if (const auto found = copies_.find(key); found != copies_.end()) return found->second;

  // The copy leaves out the batch axes along which `x` only repeats.
  const std::vector<size_t> repeated =
      repeated_axes(x, need == Contiguous::Image ? 0 : x.rank() - 2);
  Shape shape = x.shape();
  for (const size_t axis : repeated) shape[axis] = 1;
  int64_t alignment = target.operand_alignment;
  if (is_static && rows_of(shape, order) * target.weight_alignment <= kMostPaddingBytes) {
    alignment = std::max(alignment, target.weight_alignment);
  }
  const int64_t pitch = std::max<int64_t>(alignment / static_cast<int64_t>(size_of(dtype)), 1);
  const BufferId id = scheduler_.add_storage(
      is_static ? Buffer::Kind::Constant : Buffer::Kind::Temporary, dtype, shape, order, pitch);
  if (is_static) {
    scheduler_.stock.storages[id].contents = cast(first_along(x, repeated), dtype);
  } else {
    LogicalKernel logical = scheduler_.read(x);
    logical.outer = shape;
    scheduler_.direct(logical, id, axes_of(shape));
    scheduler_.add_kernel(std::move(logical), x);
  }
  Shape strides = scheduler_.stock.storages[id].strides;
  for (const size_t axis : repeated) strides[axis] = 0;
  const View view{id, 0, permuted(strides, order),
                  is_static ? round_up(shape[order.back()], pitch).constant() : 0};
  // A copy made inside a loop is not there for readers outside it.
  if (is_static || scheduler_.depth() == x.node().loops.size()) copies_.emplace(key, view);
  return view;
}

void ProductLowering::add(LogicalStep step, const Value& x, Shape domain, Shape coordinates,
                          std::vector<size_t> order) {
  LogicalKernel& epilogue = step.logical;
  epilogue.outer = std::move(domain);
  epilogue.stores = {{.value = epilogue.add({{Instruction::Kind::Product, x.dtype()}})}};
  scheduler_.direct(epilogue, scheduler_.place(x, std::move(order)), std::move(coordinates));
  scheduler_.add_step(std::move(step), x);
}

BufferId ProductLowering::dense_constant(const Value& x) {
  const BufferId id =
      scheduler_.add_storage(Buffer::Kind::Constant, x.dtype(), x.shape(), row_major(x.rank()));
  scheduler_.stock.storages[id].contents = x;
  return id;
}

// Every block repeats the prologue, which pays only where a launch costs more than that.
std::optional<LogicalKernel> ProductLowering::prologue_of(const MatMulStep& step) const {
  const std::vector<Storage>& storages = scheduler_.stock.storages;
  const Storage& rows = storages[step.a.buffer];
  if (!step.batch.empty() || !is_float(rows.dtype) ||
      storages[step.b.buffer].kind != Buffer::Kind::Constant || !step.depth.is_constant() ||
      !exact_div(step.depth, kColumnMultiple) ||
      (step.depth * step.columns).hint() < kLeastWeightsForPrologue) {
    return std::nullopt;
  }
  const bool is_dense = step.a.offset.is(0) && step.a.strides[1].is(1) &&
                        (step.rows.is(1) || step.a.strides[0].same(step.depth)) &&
                        rows.count.same(step.rows * step.depth);
  const int64_t row_bytes = step.depth.constant() * static_cast<int64_t>(size_of(rows.dtype));
  const int64_t most_rows =
      std::min(scheduler_.target().prologue_bytes / row_bytes, kMostPrologueRows);
  if (!is_dense || step.rows.hint() > most_rows) return std::nullopt;
  const std::optional<LogicalKernel> kernel = scheduler_.kernel_writing(step.a.buffer);
  const bool is_by_rows =
      kernel && count_of(kernel->inner).same(step.depth) && count_of(kernel->outer).same(step.rows);
  return is_by_rows && step.rows <= most_rows ? kernel : std::nullopt;
}

void ProductLowering::add_product(MatMulStep step, const Value& x) {
  std::optional<LogicalKernel> prologue = prologue_of(step);
  add({.step = {std::move(step)}, .prologue = std::move(prologue)}, x, x.shape(),
      axes_of(x.shape()), row_major(x.rank()));
}

void ProductLowering::add_packed_matmul(const Value& x) {
  const auto [codes, scales, zeros, bits, block] = PackedWeights::of(x);
  const View a = operand(x.operand(0), row_major(2), Contiguous::Last);
  const View b{dense_constant(codes), 0, {codes.size(1), 1}};
  Packing packing{bits, block, dense_constant(scales)};
  if (zeros) packing.zeros = dense_constant(zeros);
  MatMulStep step{{}, x.size(0), x.size(1), x.operand(0).size(1), a, b, {}, packing};
  step.has_many_rows = !scheduler_.target().has_few_packed_rows(x.size(0));
  add_product(std::move(step), x);
}

void ProductLowering::add_matmul(const Value& x) {
  const std::vector<size_t> order = row_major(x.rank());
  std::vector<size_t> swapped = order;
  std::swap(swapped[x.rank() - 1], swapped[x.rank() - 2]);
  // Tensor cores cannot transpose bytes as they load them.
  const Contiguous need =
      size_of(x.operand(0).dtype()) == 1 ? Contiguous::Last : Contiguous::EitherOfLastTwo;
  const View a = operand(x.operand(0), order, need);
  const View b = operand(x.operand(1), swapped, need);
  MatMulStep step{batch_of(x), x.size(-2), x.size(-1), x.operand(0).size(-1), a, b};
  step.exact = x.as<MatMul>()->exact;
  add_product(std::move(step), x);
}

void ProductLowering::add_conv(const Value& x) {
  const std::vector<size_t> channels_last = {0, 2, 3, 1};
  const Conv& conv = *x.as<Conv>();
  const Value& image = x.operand(0);
  const Value& weights = x.operand(1);
  ConvStep step{.batch = x.size(0),
                .input_size = {image.size(2), image.size(3)},
                .output_size = {x.size(2), x.size(3)},
                .pads = {conv.pads[0], conv.pads[1]},
                .taps = {weights.size(2).constant(), weights.size(3).constant()},
                .strides = {conv.strides[0], conv.strides[1]},
                .dilations = {conv.dilations[0], conv.dilations[1]},
                .channels = image.size(1).constant(),
                .filters = x.size(1).constant(),
                .groups = conv.groups,
                .image = operand(image, channels_last, Contiguous::Image),
                .weights = operand(weights, channels_last, Contiguous::Image)};
  const Shape pixels = {x.size(0), x.size(2), x.size(3)};
  const Shape domain = {count_of(pixels), x.size(1)};
  const Shape axes = axes_of(domain);
  const Shape pixel = unflatten_index(axes[0], pixels);
  add({{std::move(step)}}, x, domain, {pixel[0], axes[1], pixel[1], pixel[2]}, channels_last);
}

void ProductLowering::add_attention(const Value& x) {
  const std::vector<size_t> order = row_major(x.rank());
  AttentionStep step{.batch = batch_of(x),
                     .query_rows = x.size(-2),
                     .key_rows = x.operand(1).size(-2),
                     .width = x.size(-1).constant(),
                     .scale = x.as<Attention>()->scale,
                     .queries = operand(x.operand(0), order, Contiguous::Last),
                     .keys = operand(x.operand(1), order, Contiguous::Last),
                     .values = operand(x.operand(2), order, Contiguous::Last)};
  const auto [bias, ends] = AttentionMask::of(x);
  if (bias) step.bias = operand(bias, order, Contiguous::Anywhere);
  if (ends) step.ends = operand(ends, order, Contiguous::Anywhere);
  add({{std::move(step)}}, x, x.shape(), axes_of(x.shape()), order);
}

}  // namespace hotloop::lowering
