#include "cpu/prepare.hpp"

#include <utility>

#include "ir/array_loops.hpp"
#include "ir/shape.hpp"

namespace hotloop::cpu {
namespace {

/// oneDNN keeps a run of pixels along the width in registers, so one column is better as one row.
void turn_a_column(ConvStep& conv) {
  if (!conv.input_size[1].is(1) || !conv.output_size[1].is(1) || conv.taps[1] != 1) return;
  const auto turn = [](auto&... pairs) { (std::swap(pairs[0], pairs[1]), ...); };
  turn(conv.input_size, conv.output_size, conv.pads, conv.taps, conv.strides, conv.dilations);
  for (View* view : {&conv.image, &conv.weights}) std::swap(view->strides[1], view->strides[2]);
}

/// The elements at `offset` and `strides` as a dense tensor, which shares them if it can.
Tensor dense_view(const Tensor& whole, int64_t offset, const std::vector<int64_t>& sizes,
                  const std::vector<int64_t>& strides) {
  std::vector<ir::CopyAxis> axes(sizes.size());
  int64_t count = 1;
  bool is_dense = true;
  for (size_t axis = sizes.size(); axis-- > 0; count *= sizes[axis]) {
    axes[axis] = {sizes[axis], count, strides[axis]};
    is_dense = is_dense && (sizes[axis] == 1 || strides[axis] == count);
  }
  if (is_dense && count == whole.count()) return whole.reshaped(sizes);
  Tensor copy = Tensor::empty(DType::Float32, sizes);
  ir::strided_copy(copy.data(), whole.elements<float>().data() + offset, sizeof(float), axes);
  return copy;
}

class Preparer {
 public:
  Preparer(Program& program, WeightStore& store)
      : program_(program), readers_(program.buffers.size()) {
    walk(program.steps);
    for (const Port& port : program.outputs) ++readers_[port.buffer];
    for (const Taken& taken : taken_) ++readers_[taken.view->buffer];

    // Each constant goes as soon as it can, so that the weights are never all held twice.
    for (const Taken& taken : taken_) {
      Tensor& contents = program.buffers[taken.view->buffer].contents;
      Tensor plain =
          dense_view(contents, taken.view->offset.constant(), taken.sizes, taken.strides);
      weights.emplace(taken.view, std::make_unique<Weights>(std::move(plain), taken.groups, store));
      if (--readers_[taken.view->buffer] == 0) contents = {};
    }
  }

  WeightsByView weights;

 private:
  struct Taken {
    const View* view;
    std::vector<int64_t> sizes;
    std::vector<int64_t> strides;
    int64_t groups;
  };

  void walk(std::vector<Step>& steps) {
    for (Step& step : steps) {
      if (auto* loop = std::get_if<LoopStep>(&step.work)) {
        walk(loop->body);
      } else if (!multiplies_floats(step)) {
        for (const BufferId id : accesses_of(step).reads) ++readers_[id];
      } else if (auto* conv = std::get_if<ConvStep>(&step.work)) {
        turn_a_column(*conv);
        const ir::Shape sizes = {conv->filters, conv->taps[0], conv->taps[1],
                                 conv->channels / conv->groups};
        const bool taken = take(conv->weights, sizes, conv->weights.strides, conv->groups);
        note_reads(conv->epilogue,
                   {conv->image.buffer, (taken ? conv->image : conv->weights).buffer});
      } else if (auto* product = std::get_if<MatMulStep>(&step.work)) {
        const bool taken = take_matrix(*product);
        note_reads(product->epilogue,
                   {product->a.buffer, (taken ? product->a : product->b).buffer});
      }
    }
  }

  static bool multiplies_floats(const Step& step) {
    const auto* matmul = std::get_if<MatMulStep>(&step.work);
    const bool is_plain =
        matmul != nullptr ? !matmul->packing : std::holds_alternative<ConvStep>(step.work);
    return is_plain && product_dtype(*kernel_of(step)) == DType::Float32;
  }

  void note_reads(const Kernel& epilogue, std::initializer_list<BufferId> operands) {
    for (const BufferId id : accesses_of({epilogue}).reads) ++readers_[id];
    for (const BufferId id : operands) ++readers_[id];
  }

  /// One matrix for the whole batch is the weights of a 1 x 1 convolution.
  bool take_matrix(const MatMulStep& product) {
    const ir::Shape& strides = product.b.strides;
    const size_t rank = product.batch.size();
    for (size_t axis = 0; axis < rank; ++axis) {
      if (!product.batch[axis].is(1) && !strides[axis].is(0)) return false;
    }
    return take(product.b, {product.columns, 1, 1, product.depth},
                {strides[rank], 0, 0, strides[rank + 1]}, 1);
  }

  bool take(const View& view, const ir::Shape& sizes, const ir::Shape& strides, int64_t groups) {
    const Buffer& buffer = program_.buffers[view.buffer];
    if (buffer.kind != Buffer::Kind::Constant || !view.offset.is_constant() ||
        !ir::is_constant(sizes) || !ir::is_constant(strides) || ir::count_of(sizes).is(0)) {
      return false;
    }
    taken_.push_back({&view, ir::evaluate(sizes, {}), ir::evaluate(strides, {}), groups});
    return true;
  }

  Program& program_;
  std::vector<int> readers_;
  std::vector<Taken> taken_;
};

}  // namespace

WeightsByView prepare(Program& program, WeightStore& store) {
  return Preparer(program, store).weights;
}

}  // namespace hotloop::cpu
