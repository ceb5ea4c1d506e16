// Which inputs a state holds, and what they start from.
#pragma once

#include "hotloop/state.hpp"
#include "runtime/segments/frame.hpp"

namespace hotloop::runtime {

/// The caller's links, or the default ones. Raises an InputError that names one that cannot hold.
std::vector<Link> checked_links(const onnx::Plan& plan, const std::optional<Links>& given);

/// The axis of an input that counts the rows of a batch.
size_t batch_axis_of(const TensorInfo& input, std::optional<size_t> growing_axis);

/// The shape of a linked input that is given no first value.
std::vector<int64_t> implied_shape(const onnx::Plan& plan, Slot slot,
                                   std::optional<size_t> growing_axis, const NamedData& feed);

}  // namespace hotloop::runtime
