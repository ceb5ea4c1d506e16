#include "cpu/onednn.hpp"

#include <dnnl.hpp>
#include <utility>

#include "base/fail.hpp"
#include "cpu/direct_conv.hpp"
#include "cpu/threads.hpp"

namespace hotloop::cpu {

using dnnl::memory;

struct Packed {
  memory::desc layout;
  Tensor bytes;
};

namespace {

using Tag = memory::format_tag;

/// Never destroyed, as sessions may outlive the statics.
const dnnl::engine& engine() {
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

void check(dnnl_status_t status) {
  if (status != dnnl_success) {
    fail<DeviceError>("oneDNN failed with status {}", static_cast<int>(status));
  }
}

memory::desc floats(const memory::dims& sizes, Tag layout) {
  return {sizes, memory::data_type::f32, layout};
}

memory::desc weights_of(const ConvShape& shape, bool any_layout) {
  memory::dims sizes = {shape.filters / shape.groups, shape.channels / shape.groups, shape.taps[0],
                        shape.taps[1]};
  if (shape.groups == 1) return floats(sizes, any_layout ? Tag::any : Tag::ohwi);
  sizes.insert(sizes.begin(), shape.groups);
  return floats(sizes, any_layout ? Tag::any : Tag::gohwi);
}

dnnl::convolution_forward::primitive_desc describe(const ConvShape& shape) {
  const auto image = [&](int64_t channels, const ConvShape::Pair& size) {
    return floats({shape.batch, channels, size[0], size[1]}, Tag::nhwc);
  };
  const auto pair = [](const ConvShape::Pair& values, int64_t less = 0) {
    return memory::dims{values[0] - less, values[1] - less};
  };
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const auto with = [&](const auto&... operation) -> dnnl::convolution_forward::primitive_desc {
#if DNNL_VERSION_MAJOR >= 3
    return {engine(), operation..., attributes};
#else
    return {dnnl::convolution_forward::desc(operation...), attributes, engine()};
#endif
  };
  return with(dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct,
              image(shape.channels, shape.input), weights_of(shape, true),
              shape.has_bias ? floats({shape.filters}, Tag::x) : memory::desc(),
              image(shape.filters, shape.output), pair(shape.strides), pair(shape.dilations, 1),
              pair(shape.before), pair(shape.after));
}

memory unattached(const memory::desc& layout) { return {layout, engine(), DNNL_MEMORY_NONE}; }

dnnl_exec_arg_t attach(int role, const memory& handle, const void* data) {
  if (handle.get_data_handle() != data) handle.set_data_handle(const_cast<void*>(data));
  return {role, handle.get()};
}

}  // namespace

void multiply(float* result, int64_t pitch, const Matrix& a, const Matrix& b, int64_t rows,
              int64_t columns, int64_t depth) {
  start_team();
  check(dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', rows, columns, depth, 1,
                   a.data, a.pitch, b.data, b.pitch, 0, result, pitch));
}

void multiply(const ByteProduct& product) {
  static const bool kHasVnni = [] {
    const auto has = [](dnnl_cpu_isa_t set) { return (dnnl_get_effective_cpu_isa() & set) == set; };
    return has(dnnl_cpu_isa_avx512_core_vnni);
  }();
  if (!kHasVnni) return multiply_widened(product);
  const auto& [result, a, b, result_pitch, a_pitch, b_pitch, rows, columns, depth] = product;
  start_team();
  const int32_t no_offset = 0;
  check(dnnl_gemm_u8s8s32('N', 'T', 'F', rows, columns, depth, 1, a, a_pitch, 0, b, b_pitch, 0, 0,
                          result, result_pitch, &no_offset));
}

struct Convolution::State {
  State(const ConvShape& shape, int threads) : shape(shape), threads(threads) {
    if (suits_direct_conv(shape)) {
      weights = unattached(floats({shape.filters, shape.channels, shape.taps[0], shape.taps[1]},
                                  direct_conv_panel() == 16 ? Tag::Ohwi16o : Tag::Ohwi32o));
      return;
    }
    const auto description = describe(shape);
    weights = unattached(description.weights_desc());
    bias = unattached(description.bias_desc());
    image = unattached(description.src_desc());
    result = unattached(description.dst_desc());
    scratch = unattached(description.scratchpad_desc());
    convolution = dnnl::convolution_forward(description);
  }

  void execute(const dnnl::primitive& primitive, std::initializer_list<dnnl_exec_arg_t> arguments) {
    start_team();
    check(dnnl_primitive_execute(primitive.get(), stream.get(), static_cast<int>(arguments.size()),
                                 arguments.begin()));
  }

  ConvShape shape;
  int threads;
  memory plain_weights = unattached(weights_of(shape, false));
  memory weights;
  memory bias;
  memory image;
  memory result;
  memory scratch = unattached({});
  dnnl::stream stream{engine()};
  dnnl::primitive convolution;  ///< Empty if direct_conv does the work.
  dnnl::primitive reorder;
};

Convolution::Convolution(const ConvShape& shape, int threads) try {
  const auto lock = hold_off_forks();
  state_ = std::make_unique<State>(shape, threads);
} catch (const dnnl::error& error) {
  fail<DeviceError>("oneDNN cannot convolve {} channels into {}: {}", shape.channels, shape.filters,
                    error.what());
}

Convolution::~Convolution() = default;

size_t Convolution::scratch_bytes() const { return state_->scratch.get_desc().get_size(); }

size_t Convolution::packed_bytes() const { return state_->weights.get_desc().get_size(); }

void Convolution::pack(void* packed, const float* weights) {
  State& state = *state_;
  if (!state.reorder) {
    const auto lock = hold_off_forks();
    state.reorder = dnnl::reorder(state.plain_weights, state.weights);
  }
  state.execute(state.reorder, {attach(DNNL_ARG_FROM, state.plain_weights, weights),
                                attach(DNNL_ARG_TO, state.weights, packed)});
}

void Convolution::run(float* result, const float* image, const void* packed, const float* bias,
                      void* scratch) {
  State& state = *state_;
  if (!state.convolution) {
    direct_conv(state.shape, result, image, static_cast<const float*>(packed), bias, state.threads);
    return;
  }
  state.execute(
      state.convolution,
      {attach(DNNL_ARG_SRC, state.image, image), attach(DNNL_ARG_WEIGHTS, state.weights, packed),
       attach(DNNL_ARG_BIAS, state.bias, bias), attach(DNNL_ARG_DST, state.result, result),
       attach(DNNL_ARG_SCRATCHPAD, state.scratch, scratch)});
}

struct Weights::State {
  std::shared_ptr<const void> in_layout(const memory::desc& layout) {
    const std::lock_guard lock(store.mutex);
    std::shared_ptr<const Packed> packed = find(layout);
    if (!packed) {
      packed = layout == kept->layout ? kept : reordered(layout);
      store.entries.emplace(digest, packed);
    }
    if (!std::exchange(is_used, true)) kept = packed;
    return {packed, packed->bytes.data()};
  }

  std::shared_ptr<const Packed> find(const memory::desc& layout) {
    for (auto [entry, end] = store.entries.equal_range(digest); entry != end;) {
      auto known = entry->second.lock();
      if (known && known->layout == layout) return known;
      entry = known ? std::next(entry) : store.entries.erase(entry);
    }
    return nullptr;
  }

  std::shared_ptr<const Packed> reordered(const memory::desc& layout) const {
    const Tensor bytes = Tensor::empty(DType::UInt8, {static_cast<int64_t>(layout.get_size())});
    memory from(kept->layout, engine(), kept->bytes.data());
    memory to(layout, engine(), bytes.data());
    const auto lock = hold_off_forks();
    start_team();
    dnnl::reorder(from, to).execute(dnnl::stream(engine()), from, to);
    return std::make_shared<const Packed>(Packed{layout, bytes});
  }

  WeightStore& store;
  Digest digest;
  memory::desc plain_layout;
  std::shared_ptr<const Packed> kept;
  bool is_used = false;
};

Weights::Weights(Tensor plain, int64_t groups, WeightStore& store) {
  const std::vector<int64_t>& sizes = plain.shape();
  const ConvShape shape{.channels = sizes[3] * groups,
                        .filters = sizes[0],
                        .groups = groups,
                        .taps = {sizes[1], sizes[2]}};
  state_ = std::make_unique<State>(
      State{store, digest_of(plain.data(), plain.bytes()), weights_of(shape, false)});
  state_->kept = std::make_shared<const Packed>(Packed{state_->plain_layout, std::move(plain)});
}

Weights::~Weights() = default;

std::shared_ptr<const void> Weights::plain() { return state_->in_layout(state_->plain_layout); }

std::shared_ptr<const void> Weights::packed_for(const Convolution& convolution) {
  return state_->in_layout(convolution.state_->weights.get_desc());
}

}  // namespace hotloop::cpu
