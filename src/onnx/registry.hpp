// The operators that hotloop knows. Each family in ops/ gives a table of them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/context.hpp"

namespace hotloop::onnx {

inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";
inline constexpr std::string_view kMlDomain = "ai.onnx.ml";

struct Operator {
  std::string_view name;

  /// The first version of its domain that this entry serves. Where several entries have one name,
  /// a node gets the latest that is not after its version.
  int64_t since;

  Results (*build)(const Context& node);

  /// The attributes that the builder understands, separated by spaces. Others are refused at load.
  std::string_view attributes = {};

  std::string_view domain = {};

  /// Whether the builder may call Context::wait_for.
  bool waits = false;

  /// Whether it may call Context::entropy.
  bool draws = false;

  /// Names what the builder cannot do of this node, such as "a cache that is updated in place", so
  /// that the model is refused at load. It returns an empty string if all is well.
  std::string (*unsupported_variant)(const Node& node) = nullptr;

  bool understands(std::string_view attribute) const;
};

// For Operator::unsupported_variant: each names what it finds, or returns an empty string.

std::string first_set_flag(const Node& node, std::initializer_list<std::string_view> flags);
std::string first_input_from(const Node& node, size_t first);

using Family = std::span<const Operator>;

/// Every entry, sorted by domain, name and version.
const std::vector<Operator>& all_operators();

/// Null if no entry serves the node.
const Operator* find_operator(const Node& node);

}  // namespace hotloop::onnx
