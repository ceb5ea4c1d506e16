#include "cli/serve/json_tensors.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include "base/byte_count.hpp"
#include "base/fail.hpp"
#include "ir/scalar_types.hpp"

namespace hotloop::cli::serving {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::array<std::pair<std::string_view, double>, 3> kNonFinite = {
    {{"NaN", std::numeric_limits<double>::quiet_NaN()},
     {"Infinity", kInfinity},
     {"-Infinity", -kInfinity}}};

/// The length of the word for a float that is not finite, if `text` starts with one.
size_t non_finite_word(std::string_view text) {
  for (const auto& [word, value] : kNonFinite) {
    if (text.starts_with(word)) return word.size();
  }
  return 0;
}

/// Checks the nesting before any memory is spent on it, and puts quotes around those words.
std::string as_strict_json(std::string_view text, int deepest) {
  std::string strict;
  size_t copied = 0;
  int depth = 0;
  bool is_in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char next = text[at];
    if (next == '"') is_in_string = !is_in_string;
    if (is_in_string) {
      if (next == '\\') ++at;
    } else if (next == '[' || next == '{') {
      if (++depth > deepest) {
        fail<InputError>("the JSON nests deeper than {}; --max-json-depth sets that limit",
                         deepest);
      }
    } else if (next == ']' || next == '}') {
      --depth;
    } else if (const size_t length = non_finite_word(text.substr(at)); length != 0) {
      strict += fmt::format("{}\"{}\"", text.substr(copied, at - copied), text.substr(at, length));
      copied = at + length;
      at = copied - 1;
    }
  }
  return strict.append(text.substr(copied));
}

void for_each_element(const ClientJson& data, const auto& visit) {
  if (!data.is_array()) return visit(data);
  for (const ClientJson& item : data) for_each_element(item, visit);
}

template <class T>
std::optional<T> integer_from(const ClientJson& value) {
  using Limits = std::numeric_limits<T>;
  const auto checked = [](auto number) {
    const bool fits = std::cmp_greater_equal(number, +Limits::min()) &&
                      std::cmp_less_equal(number, +Limits::max());
    return fits ? std::optional(static_cast<T>(number)) : std::nullopt;
  };
  if (value.is_boolean()) return checked(value.get<bool>() ? 1 : 0);
  if (value.is_number_unsigned()) return checked(value.get<uint64_t>());
  if (value.is_number_integer()) return checked(value.get<int64_t>());
  if (!value.is_number_float()) return std::nullopt;
  // Such as 3.0. Past 2^53 the digits that the client wrote are lost.
  const auto number = value.get<double>();
  if (std::trunc(number) != number || std::abs(number) >= 0x1p53) return std::nullopt;
  return checked(static_cast<int64_t>(number));
}

template <class T>
std::optional<T> element_from(const ClientJson& value) {
  if constexpr (std::is_integral_v<T>) {
    return integer_from<T>(value);
  } else {
    if (value.is_number()) return scalar::cast<T>(value.get<double>());
    for (const auto& [word, number] : kNonFinite) {
      if (value.is_string() && value.get_ref<const std::string&>() == word)
        return scalar::cast<T>(number);
    }
    return std::nullopt;
  }
}

template <class T>
void append_float(std::string& text, T value) {
  if (std::isnan(value)) {
    text += "NaN";
  } else if (std::isinf(value)) {
    text += value < 0 ? "-Infinity" : "Infinity";
  } else if (value == 0) {
    text += std::signbit(value) ? "-0.0" : "0.0";  // Readers take -0 for an integer.
  } else {
    fmt::format_to(std::back_inserter(text), "{}", value);
  }
}

}  // namespace

ClientJson parse_json(std::string_view text, int deepest) {
  try {
    return ClientJson::parse(as_strict_json(text, deepest));
  } catch (const ClientJson::parse_error& error) {
    fail<InputError>("the request is not JSON in UTF-8; the fault is near byte {}", error.byte);
  } catch (const ClientJson::out_of_range&) {
    fail<InputError>("the request has a number that is too large for any type");
  }
}

Tensor tensor_from(const ClientJson& data, DType dtype, const std::vector<int64_t>& shape) {
  const size_t wanted = byte_count(dtype, shape) / size_of(dtype);
  size_t count = 0;
  for_each_element(data, [&](const ClientJson& /*value*/) { ++count; });
  if (count != wanted) {
    fail<InputError>("its shape has {} elements, and its data has {}", wanted, count);
  }
  Tensor tensor = Tensor::empty(dtype, shape);
  ir::with_type(dtype, [&]<class T>(T /*zero*/) {
    const std::span<T> elements = tensor.elements<T>();
    size_t next = 0;
    for_each_element(data, [&](const ClientJson& value) {
      const std::optional<T> element = element_from<T>(value);
      if (!element) fail<InputError>("element {} of its data is no {} value", next, name_of(dtype));
      elements[next++] = *element;
    });
  });
  return tensor;
}

std::string elements_as_json(const Tensor& tensor) {
  std::string text = "[";
  ir::with_type(tensor.dtype(), [&]<class T>(T /*zero*/) {
    for (const T value : tensor.elements<T>()) {
      if (text.size() > 1) text += ',';
      if constexpr (std::is_integral_v<T>) {
        fmt::format_to(std::back_inserter(text), "{}", value);
      } else {
        append_float(text, scalar::cast<std::conditional_t<sizeof(T) == 8, double, float>>(value));
      }
    }
  });
  return text + ']';
}

}  // namespace hotloop::cli::serving
