// JSON as inference clients write it, and tensors' elements in it.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "hotloop/tensor.hpp"

namespace hotloop::cli::serving {

/// Not `Json`, which keeps an object's order and so finds a key in linear time.
using ClientJson = nlohmann::json;

/// Takes NaN, Infinity and -Infinity too, as Python writes them, and makes strings of them. Raises
/// an InputError for anything else that is not JSON, or that nests deeper than `deepest`.
ClientJson parse_json(std::string_view text, int deepest);

/// From a flat or a nested list. Raises an InputError unless it has just the elements of `shape`,
/// and each is a value of `dtype`.
Tensor tensor_from(const ClientJson& data, DType dtype, const std::vector<int64_t>& shape);

/// A flat list, in which every float reads back to the same value.
std::string elements_as_json(const Tensor& tensor);

}  // namespace hotloop::cli::serving
