#include "cli/feed.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <random>
#include <set>
#include <string>

#include "base/dtype.hpp"
#include "base/fail.hpp"
#include "base/stopwatch.hpp"
#include "cli/input_files.hpp"
#include "cli/terminal.hpp"
#include "cli/text.hpp"
#include "hotloop/gpu.hpp"
#include "ir/scalar_types.hpp"

namespace hotloop::cli {
namespace {

using Sizes = std::vector<int64_t>;
using SizesByName = std::map<std::string, Sizes>;

/// The sizes for free axes that are not a batch: in the first input, and in the others.
struct Guess {
  int64_t first;
  int64_t others;
};

constexpr std::array<Guess, 8> kGuesses = {
    {{256, 256}, {256, 1}, {512, 1}, {224, 224}, {32, 32}, {3, 3}, {1024, 1}, {1, 1}}};

/// Reads options of the form NAME=1x2x3, whose names must be among `known`.
SizesByName parse_option(std::string_view option, const std::vector<std::string>& values,
                         const std::set<std::string>& known) {
  SizesByName result;
  for (const std::string& value : values) {
    const size_t equals = value.rfind('=');
    const auto sizes = parse_sizes(std::string_view(value).substr(equals + 1), 'x');
    if (equals == std::string::npos || !sizes || (option == "--dim" && sizes->size() != 1)) {
      fail<InputError>("cannot read {} {}; write it like --shape image=1x3x64x64 or --dim batch=8",
                       option, value);
    }
    const std::string name = value.substr(0, equals);
    if (!known.contains(name)) {
      std::string names;
      for (const std::string& other : known) names += fmt::format(" \"{}\"", other);
      fail<InputError>("{} {}: the model has no such name; it has{}", option, value,
                       names.empty() ? " none" : names);
    }
    result[name] = *sizes;
  }
  return result;
}

/// Floats lie in [0, 1), bytes take any value, and other integers are 1: a valid index or mask.
Tensor made_up_tensor(DType dtype, Sizes shape, int seed) {
  Tensor tensor = Tensor::empty(dtype, std::move(shape));
  if (is_narrow(dtype)) {
    std::memset(tensor.data(), 1, tensor.bytes());
    return tensor;
  }
  std::minstd_rand random(static_cast<uint32_t>(seed));
  ir::with_type(dtype, [&]<class T>(T /*zero*/) {
    for (T& element : tensor.elements<T>()) {
      const auto byte = static_cast<float>(random() % 256);
      const float integer = dtype == DType::UInt8 ? byte : 1;
      element = scalar::cast<T>(is_float(dtype) ? byte / 256 : integer);
    }
  });
  return tensor;
}

class InputMaker {
 public:
  InputMaker(const Session& session, const Arguments& arguments)
      : inputs_(session.inputs()), given_(read_feed(session, arguments)), seed_(arguments.seed) {
    std::set<std::string> input_names;
    std::set<std::string> axis_names;
    for (const TensorInfo& input : inputs_) {
      input_names.insert(input.name);
      for (const DeclaredSize& size : input.shape.value_or(std::vector<DeclaredSize>())) {
        if (const auto* name = std::get_if<std::string>(&size)) axis_names.insert(*name);
      }
    }
    shapes_ = parse_option("--shape", arguments.shapes, input_names);
    dims_ = parse_option("--dim", arguments.dims, axis_names);
    for (const auto& [name, tensor] : given_) shapes_[name] = tensor.shape();
    for (const TensorInfo& input : inputs_) learn_dims(input);
  }

  NamedTensors make(const Guess& guess) const {
    NamedTensors feed = given_;
    SizesByName dims = dims_;
    for (const TensorInfo& input : inputs_) {
      if (holds(feed, input.name) || (input.is_optional && !shapes_.contains(input.name))) continue;
      const int64_t free_size = &input == inputs_.data() ? guess.first : guess.others;
      feed.emplace_back(input.name,
                        made_up_tensor(input.dtype, shape_of(input, free_size, dims), seed_));
    }
    return feed;
  }

 private:
  /// A shape that was given also sizes the axes of the same names in other inputs.
  void learn_dims(const TensorInfo& input) {
    const auto given = shapes_.find(input.name);
    if (given == shapes_.end() || !input.shape) return;
    for (size_t axis = 0; axis < std::min(input.shape->size(), given->second.size()); ++axis) {
      if (const auto* name = std::get_if<std::string>(&(*input.shape)[axis])) {
        dims_.emplace(*name, Sizes{given->second[axis]});
      }
    }
  }

  Sizes shape_of(const TensorInfo& input, int64_t free_size, SizesByName& dims) const {
    if (shapes_.contains(input.name)) return shapes_.at(input.name);
    if (!input.shape) {
      fail<InputError>("input \"{0}\" has no declared shape; give one with --shape {0}=1x3x64x64",
                       input.name);
    }
    const size_t rank = input.shape->size();
    Sizes shape;
    for (const DeclaredSize& declared : *input.shape) {
      const auto* name = std::get_if<std::string>(&declared);
      const bool is_batch = (shape.empty() && rank > 1) || (name != nullptr && *name == "batch");
      const bool is_channels =
          rank >= 4 && shape.size() == 1 && !std::holds_alternative<int64_t>(input.shape->back());
      int64_t size = is_channels ? 3 : free_size;
      if (is_batch) size = 1;
      if (const auto* fixed = std::get_if<int64_t>(&declared)) size = *fixed;
      // Some converters call every free axis "?".
      if (name != nullptr && (*name != "?" || dims.contains(*name))) {
        size = dims.emplace(*name, Sizes{size}).first->second.front();
      }
      shape.push_back(size);
    }
    return shape;
  }

  const std::vector<TensorInfo>& inputs_;
  NamedTensors given_;
  int seed_;
  SizesByName shapes_;
  SizesByName dims_;
};

std::string describe_feed(const NamedTensors& feed) {
  std::string text;
  for (const auto& [name, tensor] : feed) text += "\n  " + describe(name, tensor);
  return text;
}

}  // namespace

Session open_session(const Arguments& arguments) {
  const Status status("loading");
  return Session(arguments.model, arguments.options);
}

NamedTensors moved_to_gpu(const NamedTensors& feed, const Session& session,
                          const Arguments& arguments) {
  const bool has_gpu = arguments.options.device == "auto" ? available_devices().size() > 1
                                                          : session.device() != "cpu";
  if (!has_gpu) fail<InputError>("--resident needs a GPU; leave it out, or use --device cuda");
  const int ordinal = session.device() == "cpu" ? 0 : std::stoi(session.device().substr(5));
  NamedTensors moved;
  for (const auto& [name, tensor] : feed) {
    gpu::copy(moved.emplace_back(name, gpu::empty(tensor.dtype(), tensor.shape(), ordinal)).second,
              tensor);
  }
  return moved;
}

FirstCall call_with_made_up_inputs(Session& session, const Arguments& arguments) {
  const InputMaker maker(session, arguments);
  const Status status("compiling");
  std::set<std::string> tried;
  std::string refusal;
  for (const Guess& guess : kGuesses) {
    NamedTensors feed = maker.make(guess);
    if (!tried.insert(describe_feed(feed)).second) continue;
    const auto remember = [&](const Error& error) {
      if (refusal.empty()) refusal = error.what() + ("\nThe inputs were:" + describe_feed(feed));
    };
    try {
      const Stopwatch watch;
      session.run(feed);
      return {std::move(feed), watch.seconds()};
    } catch (const InputError& error) {
      remember(error);
    } catch (const ModelError& error) {
      remember(error);
    }
  }
  fail<InputError>("{}\nChoose sizes with --shape or --dim, or give inputs as NAME=FILE.npy.",
                   refusal);
}

}  // namespace hotloop::cli
