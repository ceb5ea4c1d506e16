// A program's steps, made ready to run for one set of sizes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "cpu/prepare.hpp"
#include "program/program.hpp"

namespace hotloop::cpu {

/// What binding a step needs.
struct BindContext {
  const Program& program;
  std::span<const int64_t> symbols;
  int threads;
  const WeightsByView& weights;

  int64_t operator()(const ir::Dim& size) const { return size.evaluate({symbols}); }

  /// The buffer after the program's own, from which an epilogue loads its product.
  BufferId product_buffer() const { return program.buffers.size(); }
};

/// What running a step needs.
struct Frame {
  std::span<std::byte*> buffers;  ///< By BufferId, with the product's last.
  std::span<int64_t> symbols;
  std::byte* workspace = nullptr;
  std::byte* scratch = nullptr;

  template <class T>
  T* at(BufferId buffer, const ir::Dim& offset = 0) const {
    return reinterpret_cast<T*>(buffers[buffer]) + offset.evaluate({symbols});
  }
};

/// Only one thread at a time may run it.
struct BoundStep {
  std::function<void(const Frame&)> run = [](const Frame&) {};
  size_t workspace_bytes = 0;  ///< Planned into the arena with the buffers.
  size_t scratch_bytes = 0;    ///< At one place for all steps, so that it stays in the cache.

  /// Grows the workspace, and returns the new part's offset.
  size_t reserve(size_t bytes);
};

BoundStep bind_step(const Kernel& kernel, const BindContext& context);
BoundStep bind_step(const MatMulStep& step, const BindContext& context);
BoundStep bind_step(const ConvStep& step, const BindContext& context);
BoundStep bind_step(const AttentionStep& step, const BindContext& context);
BoundStep bind_step(const PrefixStep& step, const BindContext& context);
BoundStep bind_step(const SortStep& step, const BindContext& context);
BoundStep bind_step(const ScatterStep& step, const BindContext& context);
BoundStep bind_step(const SuppressStep& step, const BindContext& context);

}  // namespace hotloop::cpu
