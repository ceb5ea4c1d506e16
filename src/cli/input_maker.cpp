#include "cli/input_maker.hpp"

#include <cstring>
#include <random>

#include "base/dtype.hpp"
#include "cli/input_files.hpp"
#include "ir/scalar_types.hpp"

namespace hotloop::cli {
namespace {

/// `element` gives the value at each row-major position, in order.
template <class Element>
Tensor filled(DType dtype, std::vector<int64_t> shape, Element element) {
  Tensor tensor = Tensor::empty(dtype, std::move(shape));
  if (is_narrow(dtype)) {
    std::memset(tensor.data(), 1, tensor.bytes());
    return tensor;
  }
  ir::with_type(dtype, [&]<class T>(T /*zero*/) {
    int64_t position = 0;
    for (T& each : tensor.elements<T>()) each = scalar::cast<T>(element(position++));
  });
  return tensor;
}

}  // namespace

InputMaker::InputMaker(const Session& session, const Arguments& arguments)
    : inputs_(session.inputs()),
      given_(read_feed(session, arguments)),
      axes_(inputs_, given_, arguments),
      seed_(arguments.seed) {}

NamedTensors InputMaker::make(const AxisSizes& sizes, const Links& left_out) const {
  NamedTensors feed = given_;
  for (const TensorInfo& input : inputs_) {
    if (axes_.is_made_up(input) && !left_out.contains(input.name))
      feed.emplace_back(input.name, made_up(input, sizes));
  }
  return feed;
}

void InputMaker::prepare_for(const AxisSizes& sizes) {
  for (const TensorInfo& input : inputs_) {
    if (!axes_.is_made_up(input) || usual_value(input, sizes)) continue;
    Tensor elements = made_up(input, sizes);
    prepared_[input.name] = std::move(elements);
  }
}

std::optional<double> InputMaker::usual_value(const TensorInfo& input,
                                              const AxisSizes& sizes) const {
  const bool is_vector = axes_.shape_of(input, sizes).size() <= 1;
  if (input.name == "use_cache_branch") return axes_.past_length(sizes) > 0 ? 1 : 0;
  if (input.name == "sr" || mentions(input.name, {"sample_rate", "sampling_rate"})) return 16'000;
  if (!is_integer(input.dtype) || input.dtype == DType::UInt8) {
    const bool is_factor = is_vector && mentions(input.name, {"speed", "scale", "temperature"});
    return is_factor || input.dtype == DType::Bool ? std::optional(1.0) : std::nullopt;
  }
  // A model may have only one type of token, or one voice.
  if (input.name == "sid" || mentions(input.name, {"token_type", "segment", "speaker"})) return 0;
  if (is_vector && mentions(input.name, {"len"}) && !mentions(input.name, {"max", "min"})) {
    for (auto position = &input - inputs_.data(); position-- > 0;) {
      const TensorInfo& earlier = inputs_[position];
      if (!axes_.is_made_up(earlier) || axes_.shape_of(earlier, sizes).size() < 2) continue;
      return static_cast<double>(axes_.length_of(earlier, sizes));
    }
  }
  return 1;  // A valid index, and a mask that hides nothing.
}

Tensor InputMaker::made_up(const TensorInfo& input, const AxisSizes& sizes) const {
  const std::vector<int64_t> shape = axes_.shape_of(input, sizes);
  if (is_integer(input.dtype) && !shape.empty() && mentions(input.name, {"position_ids"})) {
    const int64_t first = axes_.past_length(sizes);
    return filled(input.dtype, shape, [&](int64_t at) { return first + at % shape.back(); });
  }
  if (const std::optional<double> value = usual_value(input, sizes)) {
    return filled(input.dtype, shape, [&](int64_t) { return *value; });
  }
  if (const auto found = prepared_.find(input.name); found != prepared_.end()) {
    return Tensor::borrow(input.dtype, shape, found->second.data());
  }
  std::minstd_rand random(static_cast<uint32_t>(seed_));
  const float unit = is_float(input.dtype) ? 1.0F / 256 : 1;
  return filled(input.dtype, shape,
                [&](int64_t) { return static_cast<float>(random() % 256) * unit; });
}

}  // namespace hotloop::cli
