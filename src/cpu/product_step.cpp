#include "cpu/product_step.hpp"

#include <algorithm>
#include <cstring>

#include "cpu/specialize.hpp"
#include "ir/shape.hpp"

namespace hotloop::cpu {
namespace {

/// The store that the product can be made in, to be changed there by the epilogue.
std::optional<Store> store_in_place(const Kernel& epilogue, const ir::Dim& position,
                                    const BindContext& context) {
  if (epilogue.stores.size() != 1) return std::nullopt;
  Store store = epilogue.stores[0];
  store.offset = specialize(store.offset - position, context.symbols);
  const bool fits = context.program.buffers[store.buffer].dtype == product_dtype(epilogue);
  return fits && !store.offset.is_indexed() ? std::optional(store) : std::nullopt;
}

}  // namespace

int64_t count_of(std::span<const int64_t> sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes) count *= std::max<int64_t>(size, 0);
  return count;
}

int threads_for(double multiplications, const BindContext& context) {
  constexpr double kWorthSharing = 200'000;
  return multiplications < kWorthSharing ? 1 : context.threads;
}

Batch::Batch(const View& view, const ir::Shape& batch, const BindContext& context)
    : buffer(view.buffer),
      offset(specialize(view.offset, context.symbols)),
      sizes(ir::evaluate(batch, {context.symbols})),
      strides(ir::evaluate(view.strides, {context.symbols})) {}

BoundStep bind_product(Kernel epilogue, int64_t depth, const BindContext& context,
                       const std::function<Producer(BoundStep&)>& make_producer) {
  const size_t sum_bytes = size_of(product_dtype(epilogue));
  const size_t bytes = count_of(ir::evaluate(epilogue.outer, {context.symbols})) * sum_bytes;
  if (bytes == 0) return {};
  const ir::Dim position = ir::flatten_index(ir::axes_of(epilogue.outer), epilogue.outer);
  const std::optional<Store> in_place = store_in_place(epilogue, position, context);
  if (in_place && epilogue.instructions[in_place->value].kind == Instruction::Kind::Product) {
    epilogue.stores.clear();
  }
  for (Instruction& instruction : epilogue.instructions) {
    if (instruction.kind != Instruction::Kind::Product) continue;
    instruction = {.kind = Instruction::Kind::Load,
                   .dtype = instruction.dtype,
                   .index = position,
                   .buffer = context.product_buffer()};
  }

  BoundStep bound = bind_step(epilogue, context);
  const size_t place = bound.reserve(in_place ? 0 : bytes);
  const Producer produce =
      depth > 0 ? make_producer(bound)
                : [bytes](const Frame&, float* product) { std::memset(product, 0, bytes); };
  bound.run = [=, finish = std::move(bound.run)](const Frame& frame) {
    std::byte* product = in_place ? frame.at<std::byte>(in_place->buffer) +
                                        sum_bytes * in_place->offset.evaluate({frame.symbols})
                                  : frame.workspace + place;
    produce(frame, reinterpret_cast<float*>(product));
    frame.buffers.back() = product;
    finish(frame);
  };
  return bound;
}

}  // namespace hotloop::cpu
