#include "cli/free_axes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "base/dtype.hpp"
#include "base/fail.hpp"
#include "cli/input_files.hpp"
#include "cli/text.hpp"

namespace hotloop::cli {
namespace {

/// Some converters call every free axis this.
const std::string kAnyAxis = "?";

constexpr int64_t kSamplesASecond = 16'000;
constexpr int64_t kMelBands = 80;

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char character : text) {
    if (character == separator) {
      parts.emplace_back();
    } else if (character != ' ') {
      parts.back() += character;
    }
  }
  return parts;
}

/// Empty if the axis has none.
std::string name_at(const TensorInfo& input, size_t position) {
  if (!input.shape || position >= input.shape->size()) return "";
  const auto* name = std::get_if<std::string>(&(*input.shape)[position]);
  return name != nullptr ? *name : "";
}

std::string own_name(const TensorInfo& input, size_t position) {
  return fmt::format("{}[{}]", input.name, position);
}

/// The NAME of an option's NAME=SIZES, which must be among `known`.
std::string checked_name(std::string_view option, const std::string& value,
                         const std::set<std::string>& known) {
  std::string name = value.substr(0, value.rfind('='));
  if (known.contains(name)) return name;
  std::string names;
  for (const std::string& other : known) names += fmt::format(" \"{}\"", other);
  fail<InputError>("{} {}: the model has no such name; it has{}", option, value,
                   names.empty() ? " none" : names);
}

/// What such an axis is in most models, or 0.
int64_t usual_size(const TensorInfo& input, size_t position, bool has_past) {
  const std::string name = name_at(input, position);
  const size_t rank = input.shape->size();
  const bool is_last = position + 1 == rank;
  if (mentions(name, {"batch"}) || (position == 0 && rank > 1)) return 1;
  if (has_past && is_last && mentions(input.name, {"input_ids"})) return 1;
  if (rank == 3 && mentions(name, {"feature_size", "mel"})) return kMelBands;
  const bool is_sound = is_float(input.dtype) && !mentions(input.name, {"audio_signal"}) &&
                        mentions(input.name, {"audio", "wav", "speech", "input_values"});
  if (is_last && (mentions(name, {"samples"}) || (is_sound && rank <= 2))) return kSamplesASecond;
  if (mentions(name, {"channel"})) return rank >= 4 ? 3 : 1;
  const bool ends_fixed = std::holds_alternative<int64_t>(input.shape->back());
  return rank >= 4 && position == 1 && !ends_fixed ? 3 : 0;
}

/// As a shell takes it.
std::string for_shell(const std::string& word) {
  const bool is_plain = std::ranges::all_of(word, [](unsigned char character) {
    return std::isalnum(character) != 0 || std::string_view("_-=.:/").find(character) != SIZE_MAX;
  });
  return is_plain ? word : "'" + printable(word) + "'";
}

}  // namespace

bool mentions(std::string name, std::initializer_list<std::string_view> words) {
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  return std::ranges::any_of(
      words, [&](std::string_view word) { return name.find(word) != std::string::npos; });
}

std::vector<FreeAxes::Range> FreeAxes::parse(std::string_view option, const std::string& value) {
  const size_t equals = value.rfind('=');
  const std::string text = value.substr(equals + 1);
  bool is_right = equals != std::string::npos;
  std::vector<Range> ranges;
  for (const std::string& axis : text.empty() ? std::vector<std::string>() : split(text, 'x')) {
    const std::vector<int64_t> numbers = parse_sizes(axis, ':').value_or(std::vector<int64_t>());
    is_right = is_right && !numbers.empty() && numbers.size() <= 3;
    if (!is_right) break;
    const Range range{numbers[0], numbers[numbers.size() > 1 ? 1 : 0],
                      numbers.size() > 2 ? numbers[2] : 1};
    is_right = range.lowest <= range.highest && range.step > 0;
    ranges.push_back(range);
  }
  if (is_right && (option != "--dim" || ranges.size() == 1)) return ranges;
  fail<InputError>(
      "cannot read {} {}; write it like --shape image=1x3x64x64 or --dim batch=8, and a range like "
      "64:512 or, with a step, 64:512:32",
      option, value);
}

FreeAxes::FreeAxes(const std::vector<TensorInfo>& inputs, const NamedTensors& given,
                   const Arguments& arguments)
    : inputs_(inputs) {
  std::set<std::string> input_names;
  for (const TensorInfo& input : inputs) {
    input_names.insert(input.name);
    for (size_t position = 0; input.shape && position < input.shape->size(); ++position) {
      const std::string name = name_at(input, position);
      if (!name.empty()) declared_names_.insert(name);
      const bool is_past = mentions(name, {"past"}) && !mentions(name, {"+", "encoder"});
      if (past_.empty() && is_past) past_ = name;
    }
  }
  for (const std::string& value : arguments.dims) {
    const Range range = parse("--dim", value)[0];
    ranges_[checked_name("--dim", value, declared_names_)] = range;
  }
  std::map<std::string, std::vector<Range>> stated;
  for (const std::string& value : arguments.shapes) {
    std::vector<Range> ranges = parse("--shape", value);
    stated[checked_name("--shape", value, input_names)] = std::move(ranges);
  }
  for (const auto& [name, tensor] : given) {
    stated[name].clear();
    for (const int64_t size : tensor.shape()) stated[name].push_back({size, size});
  }
  for (const TensorInfo& input : inputs) {
    if (stated.contains(input.name)) add_given_shape(input, stated.at(input.name));
    if (!holds(given, input.name)) continue;
    for (const Axis& axis : shapes_.at(input.name)) from_files_.insert(axis.terms[0]);
    shapes_.erase(input.name);
  }
  for (const TensorInfo& input : inputs) {
    if (stated.contains(input.name) || input.is_optional) continue;
    if (!input.shape) {
      fail<InputError>("input \"{0}\" has no declared shape; give one with --shape {0}=1x3x64x64",
                       input.name);
    }
    std::vector<Axis> shape;
    while (shape.size() < input.shape->size()) shape.push_back(declared_axis(input, shape.size()));
    shapes_[input.name] = std::move(shape);
  }
  if (!ranges_.contains(past_) && !unknowns_.contains(past_)) past_.clear();
}

void FreeAxes::add_given_shape(const TensorInfo& input, const std::vector<Range>& ranges) {
  std::vector<Axis>& shape = shapes_[input.name];
  for (const Range& range : ranges) {
    std::string name = name_at(input, shape.size());
    if (name.empty() || name == kAnyAxis || ranges_.emplace(name, range).first->second != range) {
      ranges_[name = own_name(input, shape.size())] = range;
    }
    shape.push_back({0, {name}});
  }
}

FreeAxes::Axis FreeAxes::named_axis(const std::string& name, int64_t usual,
                                    const TensorInfo& input) {
  if (!ranges_.contains(name)) unknowns_.emplace(name, Unknown{usual, &input == inputs_.data()});
  return {0, {name}};
}

FreeAxes::Axis FreeAxes::declared_axis(const TensorInfo& input, size_t position) {
  if (const auto* fixed = std::get_if<int64_t>(&(*input.shape)[position])) return {*fixed};
  const std::string name = name_at(input, position);
  if (ranges_.contains(name) || unknowns_.contains(name)) return {0, {name}};
  const int64_t usual = usual_size(input, position, !past_.empty());
  if (name.empty() || name == kAnyAxis) return named_axis(own_name(input, position), usual, input);

  // A decoder's mask covers its cache and its new tokens, though its name may allow for only one.
  const bool covers_past = !past_.empty() && name != past_ && position == 1 &&
                           (input.name == "attention_mask" || mentions(name, {"total"}));
  if (const auto tokens = shapes_.find("input_ids");
      covers_past && tokens != shapes_.end() && !tokens->second.empty()) {
    Axis sum = tokens->second.back();
    sum.terms.push_back(named_axis(past_, 0, input).terms[0]);
    return sum;
  }

  // Exporters write such names as "past_sequence_length + 1".
  if (mentions(name, {"+"})) {
    Axis sum;
    for (const std::string& term : split(name, '+')) {
      if (const auto number = parse_sizes(term, ','); number && number->size() == 1) {
        sum.constant += number->front();
      } else {
        sum.terms.push_back(named_axis(term, 0, input).terms[0]);
      }
    }
    return sum;
  }

  return named_axis(name, usual, input);
}

std::string FreeAxes::tokens_axis() const {
  const auto tokens = shapes_.find("input_ids");
  const bool is_free =
      tokens != shapes_.end() && tokens->second.size() == 2 && tokens->second[1].terms.size() == 1;
  return is_free ? tokens->second[1].terms[0] : "";
}

AxisSizes FreeAxes::at_step(AxisSizes sizes, int64_t past, int64_t tokens) const {
  sizes[past_] = past;
  sizes[tokens_axis()] = tokens;
  return sizes;
}

AxisSizes FreeAxes::sizes_for(const Guess& guess) const {
  AxisSizes sizes;
  for (const auto& [name, range] : ranges_) sizes[name] = range.lowest;
  for (const auto& [name, unknown] : unknowns_) {
    const int64_t guessed = unknown.is_in_first_input ? guess.first : guess.others;
    sizes[name] = unknown.usual != 0 ? unknown.usual : guessed;
  }
  return sizes;
}

bool FreeAxes::has_ranges() const {
  return std::ranges::any_of(
      ranges_, [](const auto& entry) { return entry.second.lowest != entry.second.highest; });
}

AxisSizes FreeAxes::drawn(AxisSizes sizes, std::mt19937& random) const {
  for (const auto& [name, range] : ranges_) {
    std::uniform_int_distribution<int64_t> steps(0, (range.highest - range.lowest) / range.step);
    sizes[name] = range.lowest + steps(random) * range.step;
  }
  return sizes;
}

AxisSizes FreeAxes::highest(AxisSizes sizes) const {
  for (const auto& [name, range] : ranges_) sizes[name] = range.highest;
  return sizes;
}

std::set<std::string> FreeAxes::guessed() const {
  std::set<std::string> names;
  for (const auto& [name, unknown] : unknowns_) names.insert(name);
  return names;
}

std::set<std::string> FreeAxes::chosen() const {
  std::set<std::string> names;
  for (const auto& [name, range] : ranges_) {
    if (!from_files_.contains(name)) names.insert(name);
  }
  return names;
}

std::vector<int64_t> FreeAxes::shape_of(const TensorInfo& input, const AxisSizes& sizes) const {
  std::vector<int64_t> shape;
  for (const Axis& axis : shapes_.at(input.name)) {
    shape.push_back(axis.constant);
    for (const std::string& term : axis.terms) shape.back() += sizes.at(term);
  }
  return shape;
}

int64_t FreeAxes::length_of(const TensorInfo& input, const AxisSizes& sizes) const {
  const std::vector<int64_t> shape = shape_of(input, sizes);
  std::pair<bool, int64_t> longest = {false, 1};
  for (size_t position = 1; position < shape.size(); ++position) {
    const bool is_fixed = input.shape && position < input.shape->size() &&
                          std::holds_alternative<int64_t>((*input.shape)[position]);
    longest = std::max(longest, {!is_fixed, shape[position]});
  }
  return longest.second;
}

std::string FreeAxes::options_for(const AxisSizes& sizes,
                                  const std::set<std::string>& names) const {
  std::vector<std::string> options;
  for (const std::string& name : names) {
    if (!declared_names_.contains(name)) continue;
    options.push_back("--dim " + for_shell(fmt::format("{}={}", name, sizes.at(name))));
  }
  const auto needs_shape = [&](const Axis& axis) {
    return std::ranges::any_of(axis.terms, [&](const std::string& term) {
      return names.contains(term) && !declared_names_.contains(term);
    });
  };
  for (const TensorInfo& input : inputs_) {
    if (!is_made_up(input) || std::ranges::none_of(shapes_.at(input.name), needs_shape)) continue;
    options.push_back("--shape " + for_shell(fmt::format("{}={}", input.name,
                                                         fmt::join(shape_of(input, sizes), "x"))));
  }
  return fmt::to_string(fmt::join(options, " "));
}

}  // namespace hotloop::cli
