// A feed as lines of a report.
#pragma once

#include <string>
#include <vector>

#include "hotloop/session.hpp"

namespace hotloop::onnx {

/// Such as "image: uint8 [1, 1080, 1920, 3]". The tensors of a decoder's cache that have one type
/// and shape share a line.
std::vector<std::string> feed_lines(const NamedTensors& feed);

}  // namespace hotloop::onnx
