// MatMulStep and ConvStep on floats: oneDNN makes the dense product, and the epilogue is a kernel
// over it.
#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "base/fail.hpp"
#include "cpu/onednn.hpp"
#include "cpu/product_step.hpp"
#include "cpu/row_product.hpp"
#include "cpu/specialize.hpp"
#include "cpu/steps.hpp"
#include "cpu/threads.hpp"
#include "ir/array_loops.hpp"
#include "ir/shape.hpp"

namespace hotloop::cpu {
namespace {

using Sizes = std::vector<int64_t>;

/// A View for one set of sizes.
struct Operand {
  Operand(const View& view, Sizes sizes, const BindContext& context)
      : buffer(view.buffer),
        offset(specialize(view.offset, context.symbols)),
        sizes(std::move(sizes)),
        strides(ir::evaluate(view.strides, {context.symbols})) {
    ensure(context.program.buffers[buffer].dtype == DType::Float32, "the CPU multiplies float32");
    if (const auto found = context.weights.find(&view); found != context.weights.end()) {
      weights = found->second.get();
    }
  }

  const float* in(const Frame& frame) const { return frame.at<const float>(buffer, offset); }

  /// The copy into a dense tensor of sizes `whole`, which are at least this one's.
  std::vector<ir::CopyAxis> copy_into(const Sizes& whole) const {
    std::vector<ir::CopyAxis> axes;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      axes.push_back({sizes[axis], count_of(std::span(whole).subspan(axis + 1)), strides[axis]});
    }
    return axes;
  }

  bool is_dense() const {
    return std::ranges::all_of(copy_into(sizes), [](const ir::CopyAxis& axis) {
      return axis.size == 1 || axis.source_stride == axis.target_stride;
    });
  }

  BufferId buffer;
  ir::Dim offset;
  Sizes sizes;
  Sizes strides;
  Weights* weights = nullptr;  ///< If set, the elements are there and no longer in the buffer.
};

using Source = std::function<const float*(const Frame&)>;

/// `operand` put at offset `shift` in a dense tensor of zeros, in the step's workspace.
Source staged(const Operand& operand, const Sizes& whole, int64_t shift, BoundStep& bound) {
  const size_t bytes = count_of(whole) * sizeof(float);
  return [=, place = bound.reserve(bytes), axes = operand.copy_into(whole),
          pads = whole != operand.sizes](const Frame& frame) {
    auto* copy = reinterpret_cast<float*>(frame.workspace + place);
    if (pads) std::memset(copy, 0, bytes);
    ir::strided_copy(copy + shift, operand.in(frame), sizeof(float), axes);
    return copy;
  };
}

Source dense(const Operand& operand, BoundStep& bound) {
  if (!operand.is_dense()) return staged(operand, operand.sizes, 0, bound);
  return [operand](const Frame& frame) { return operand.in(frame); };
}

/// Sets the padding after each axis. oneDNN's fast kernels need every window to touch the image and
/// the whole image to be used, so any other image is first cropped and padded by a copy.
Source fit_image(Operand image, ConvShape& shape, BoundStep& bound) {
  bool ordinary = true;
  ConvShape::Pair spanned{};
  for (size_t axis = 0; axis < 2; ++axis) {
    const int64_t window = (shape.taps[axis] - 1) * shape.dilations[axis] + 1;
    spanned[axis] = (shape.output[axis] - 1) * shape.strides[axis] + window;
    const int64_t after = spanned[axis] - shape.input[axis] - shape.before[axis];
    shape.after[axis] = std::max<int64_t>(after, 0);
    ordinary = ordinary && shape.before[axis] >= 0 && shape.before[axis] < window &&
               after > -shape.strides[axis] && after < window &&
               shape.input[axis] >= std::max(window / 2, shape.dilations[axis]);
  }
  if (ordinary) return dense(image, bound);

  int64_t shift = 0;
  for (size_t axis = 0; axis < 2; ++axis) {
    const int64_t skipped = std::max<int64_t>(-shape.before[axis], 0);
    const int64_t zeros = std::clamp<int64_t>(shape.before[axis], 0, spanned[axis]);
    image.offset = image.offset + skipped * image.strides[axis + 1];
    image.sizes[axis + 1] =
        std::clamp<int64_t>(shape.input[axis] - skipped, 0, spanned[axis] - zeros);
    shift = shift * spanned[axis] + zeros;
  }
  shape.input = spanned;
  shape.before = shape.after = {0, 0};
  return staged(image, {shape.batch, spanned[0], spanned[1], shape.channels},
                shift * shape.channels, bound);
}

Producer convolve(ConvShape shape, const Source& image, const Operand& weights,
                  const std::optional<View>& bias, const BindContext& context, BoundStep& bound) {
  shape.has_bias = bias.has_value();
  const int64_t weight_count =
      shape.filters * count_of(shape.taps) * (shape.channels / shape.groups);
  const int64_t pixels = shape.batch * shape.output[0] * shape.output[1];
  const int threads =
      threads_for(static_cast<double>(pixels) * static_cast<double>(weight_count), context);
  const ThreadLimit limit(threads);
  const auto convolution = std::make_shared<Convolution>(shape, threads);
  const size_t scratch = bound.reserve(convolution->scratch_bytes());

  std::function<const void*(const Frame&)> packed;
  if (weights.weights != nullptr) {
    packed = [held = weights.weights->packed_for(*convolution)](const Frame&) {
      return held.get();
    };
  } else {
    packed = [convolution, plain = dense(weights, bound),
              place = bound.reserve(convolution->packed_bytes())](const Frame& frame) {
      convolution->pack(frame.workspace + place, plain(frame));
      return frame.workspace + place;
    };
  }
  return [=](const Frame& frame, float* product) {
    const ThreadLimit limit(threads);
    const float* shifts = bias ? frame.at<const float>(bias->buffer, bias->offset) : nullptr;
    convolution->run(product, image(frame), packed(frame), shifts, frame.workspace + scratch);
  };
}

/// The matrices along an operand's last two axes.
class Matrices {
 public:
  Matrices(Operand operand, BoundStep& bound) {
    if (operand.weights != nullptr) {
      pitch_ = operand.sizes.back();
      source_ = [held = operand.weights->plain()](const Frame&) {
        return static_cast<const float*>(held.get());
      };
      return;
    }
    const size_t first = operand.sizes.size() - 2;
    const auto fits = [&](size_t slow, size_t fast) {
      pitch_ = operand.sizes[slow] == 1 ? operand.sizes[fast] : operand.strides[slow];
      return (operand.sizes[fast] == 1 || operand.strides[fast] == 1) &&
             pitch_ >= operand.sizes[fast];
    };
    batch_ = operand.copy_into(operand.sizes);
    batch_.resize(first);
    source_ = [operand](const Frame& frame) { return operand.in(frame); };
    if (fits(first, first + 1)) return;
    transposed_ = fits(first + 1, first);
    if (transposed_) return;
    pitch_ = operand.sizes.back();
    source_ = dense(operand, bound);
    for (ir::CopyAxis& axis : batch_) axis.source_stride = axis.target_stride;
  }

  const float* in(const Frame& frame) const { return source_(frame); }

  Matrix at(const float* first, int64_t item, bool transpose) const {
    for (size_t axis = batch_.size(); axis-- > 0; item /= batch_[axis].size) {
      first += item % batch_[axis].size * batch_[axis].source_stride;
    }
    return {first, pitch_, transposed_ != transpose};
  }

 private:
  Source source_;
  std::vector<ir::CopyAxis> batch_;
  int64_t pitch_ = 0;
  bool transposed_ = false;
};

Producer multiply_each(const Operand& a, const Operand& b, const BindContext& context,
                       BoundStep& bound) {
  const int64_t depth = a.sizes.back();
  const int64_t rows = a.sizes.end()[-2];
  const int64_t columns = b.sizes.end()[-2];
  const int64_t items = count_of(a.sizes) / (rows * depth);
  const int threads =
      threads_for(static_cast<double>(count_of(a.sizes)) * static_cast<double>(columns), context);
  return [=, left = Matrices(a, bound), right = Matrices(b, bound)](const Frame& frame,
                                                                    float* product) {
    const ThreadLimit limit(threads);
    const float* first_left = left.in(frame);
    const float* first_right = right.in(frame);
    // With few items, oneDNN shares out each product.
    in_parallel(items, items >= threads ? threads : 1, [&](int, int64_t first, int64_t end) {
      for (int64_t item = first; item < end; ++item) {
        multiply(product + item * rows * columns, columns, left.at(first_left, item, false),
                 right.at(first_right, item, true), rows, columns, depth);
      }
    });
  };
}

Producer stream_weights(const Operand& a, const Operand& b, const BindContext& context,
                        BoundStep& bound) {
  const int64_t depth = b.sizes.back();
  const int64_t columns = b.sizes.end()[-2];
  const int threads = threads_for(static_cast<double>(columns * depth), context);
  return [=, row = dense(a, bound), held = b.weights->plain()](const Frame& frame, float* product) {
    const ThreadLimit limit(threads);
    const float* numbers = row(frame);
    in_parallel(columns, threads, [&](int, int64_t first, int64_t end) {
      multiply_row(product + first, numbers, static_cast<const float*>(held.get()) + first * depth,
                   end - first, depth);
    });
  };
}

/// If all that the epilogue does with the product is to add a vector along its last axis, takes
/// that addition out and returns the vector.
std::optional<View> take_bias(Kernel& epilogue, const BindContext& context) {
  const auto is_product = [&](size_t position) {
    return epilogue.instructions[position].kind == Instruction::Kind::Product;
  };
  if (std::ranges::any_of(epilogue.stores, is_product, &Store::value)) return std::nullopt;
  Instruction* user = nullptr;
  for (Instruction& instruction : epilogue.instructions) {
    if (std::ranges::none_of(instruction.operands, is_product)) continue;
    if (std::exchange(user, &instruction) != nullptr) return std::nullopt;
  }
  if (user == nullptr || user->kind != Instruction::Kind::Map || user->op != ir::ScalarOp::Add) {
    return std::nullopt;
  }
  const Instruction& other =
      epilogue.instructions[user->operands[is_product(user->operands[0]) ? 1 : 0]];
  const ir::Dim offset =
      specialize(other.index - ir::axes_of(epilogue.outer).back(), context.symbols);
  if (other.kind != Instruction::Kind::Load || offset.is_indexed()) return std::nullopt;
  *user = {.kind = Instruction::Kind::Product, .dtype = DType::Float32};
  return View{other.buffer, offset};
}

}  // namespace

BoundStep bind_step(const MatMulStep& step, const BindContext& context) {
  if (step.packing) return bind_packed_matmul(step, context);
  if (product_dtype(step.epilogue) == DType::Int32) return bind_byte_matmul(step, context);
  if (product_dtype(step.epilogue) == DType::Float64) return bind_double_matmul(step, context);
  const int64_t depth = context(step.depth);
  const auto operand = [&](const View& view, const ir::Dim& length) {
    Sizes sizes = ir::evaluate(step.batch, {context.symbols});
    sizes.insert(sizes.end(), {context(length), depth});
    return Operand(view, std::move(sizes), context);
  };
  const Operand a = operand(step.a, step.rows);
  const Operand b = operand(step.b, step.columns);
  const int64_t rows = context(ir::count_of(step.batch) * step.rows);
  if (b.weights != nullptr && rows == 1 && depth >= kShortestStreamed) {
    return bind_product(step.epilogue, depth, context,
                        [&](BoundStep& bound) { return stream_weights(a, b, context, bound); });
  }
  if (b.weights == nullptr || rows == 1) {
    return bind_product(step.epilogue, depth, context,
                        [&](BoundStep& bound) { return multiply_each(a, b, context, bound); });
  }

  // oneDNN is fastest with packed weights, and its convolutions are what take them.
  const ConvShape shape{
      .channels = depth, .filters = context(step.columns), .input = {1, rows}, .output = {1, rows}};
  Kernel epilogue = step.epilogue;
  const std::optional<View> bias = take_bias(epilogue, context);
  return bind_product(std::move(epilogue), depth, context, [&](BoundStep& bound) {
    return convolve(shape, dense(a, bound), b, bias, context, bound);
  });
}

BoundStep bind_step(const ConvStep& step, const BindContext& context) {
  if (product_dtype(step.epilogue) == DType::Int32) return bind_byte_conv(step, context);
  const auto pair = [&](const std::array<ir::Dim, 2>& dims) {
    return ConvShape::Pair{context(dims[0]), context(dims[1])};
  };
  ConvShape shape{context(step.batch),   step.channels,          step.filters, step.groups,
                  pair(step.input_size), pair(step.output_size), step.taps,    step.strides,
                  step.dilations,        pair(step.pads)};
  const Sizes image_sizes = {shape.batch, shape.input[0], shape.input[1], shape.channels};
  const Sizes weight_sizes = {shape.filters, shape.taps[0], shape.taps[1],
                              shape.channels / shape.groups};
  const int64_t depth = count_of(weight_sizes);
  Kernel epilogue = step.epilogue;
  const std::optional<View> bias = depth > 0 ? take_bias(epilogue, context) : std::nullopt;
  return bind_product(std::move(epilogue), depth, context, [&](BoundStep& bound) {
    const Source image = fit_image({step.image, image_sizes, context}, shape, bound);
    return convolve(shape, image, {step.weights, weight_sizes, context}, bias, context, bound);
  });
}

}  // namespace hotloop::cpu
