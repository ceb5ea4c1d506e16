#include "runtime/segments/program_cache.hpp"

#include <algorithm>
#include <set>

#include "base/dump.hpp"
#include "base/fail.hpp"
#include "base/share_out.hpp"
#include "base/status_line.hpp"
#include "base/stopwatch.hpp"
#include "base/trace.hpp"
#include "ir/print.hpp"
#include "onnx/initializer.hpp"
#include "program/lower.hpp"

namespace hotloop::runtime {
namespace {

/// The symbols for inputs' elements that neither the graph nor a recipe mentions.
std::vector<size_t> guard_symbols_of(const Segment& segment) {
  const std::vector<ir::SymbolSource>& sources = segment.symbols->sources();
  std::set<size_t> unused;
  for (size_t id = 0; id < sources.size(); ++id) {
    if (sources[id].kind == ir::SymbolSource::Kind::Element) unused.insert(id);
  }
  const auto use = [&](const ir::Dim& dim) {
    dim.visit([&](const ir::Atom& atom) {
      if (atom.kind == ir::AtomKind::Symbol) unused.erase(atom.id);
    });
    return dim;
  };
  if (unused.empty()) return {};
  for (const ir::Value& value : ir::nodes_of(segment.graph.outputs)) {
    ir::map_dims(value.node().primitive, use);
    for (const ir::Type& type : value.node().results) {
      for (const ir::Dim& size : type.shape) use(size);
    }
  }
  for (const Recipe& recipe : segment.results) {
    for (const Recipe::Part& part : recipe.parts) {
      if (const auto* numbers = std::get_if<Recipe::Numbers>(&part)) {
        for (const ir::Dim& element : numbers->elements) use(element);
      }
    }
  }
  return {unused.begin(), unused.end()};
}

/// The weights that a block's own operations take. While the result lives, the importer finds them
/// ready, and does not read them from the file one after another.
std::vector<Tensor> read_weights(const onnx::Plan& plan, const onnx::Block& block, size_t threads) {
  std::set<const onnx::Initializer*> taken;
  for (const onnx::Operation& operation : block.operations) {
    for (const onnx::Slot slot : operation.inputs) {
      if (slot != onnx::kNoSlot) taken.insert(plan.slots[slot].initializer.get());
    }
  }
  taken.erase(nullptr);
  std::vector<const onnx::Initializer*> largest_first(taken.begin(), taken.end());
  std::ranges::sort(largest_first, std::greater(), &onnx::Initializer::bytes);
  std::vector<Tensor> weights(taken.size());
  share_out(weights.size(), threads, [&](size_t i) { weights[i] = largest_first[i]->tensor(); });
  return weights;
}

std::optional<Match> match(const std::shared_ptr<const CompiledSegment>& compiled,
                           const Frame& frame, const ToHost& to_host) {
  const Segment& segment = compiled->segment;
  if (!segment.signature.admits(frame)) return std::nullopt;
  Match found{compiled, segment.signature.arguments_in(frame, to_host)};
  found.symbols = segment.symbols_for(frame, found.arguments, to_host);
  if (!segment.symbols->admits(found.symbols)) return std::nullopt;
  for (const size_t id : compiled->guard_symbols) found.symbols[id] = segment.symbols->hints()[id];
  return found;
}

}  // namespace

ProgramCache::ProgramCache(const onnx::Plan& plan, Backend& backend, Counters& counters,
                           Compiler compiler)
    : plan_(plan),
      backend_(backend),
      counters_(counters),
      compiler_(std::move(compiler)),
      to_host_([&backend](const Tensor& tensor) { return backend.to_host(tensor); }) {}

Match ProgramCache::find_or_compile(const onnx::Block& block, size_t start, const Frame& frame) {
  const Place place{&block, start};
  std::optional<Match> found = find(block, start, frame, to_host_);
  if (found) return std::move(*found);

  // The thread that held the lock may have compiled just what this one needs.
  const std::lock_guard lock(compiling_);
  found = find(block, start, frame, to_host_);
  if (found) return std::move(*found);
  found = match(compile(place, frame), frame, to_host_);
  ensure(found.has_value(), "a program suits the call that it was compiled for");
  put_first(place, found->compiled);
  return std::move(*found);
}

std::optional<Match> ProgramCache::find(const onnx::Block& block, size_t start, const Frame& frame,
                                        const ToHost& to_host) {
  const Place place{&block, start};
  std::shared_ptr<const Candidates> candidates;
  {
    const std::lock_guard lock(mutex_);
    candidates = candidates_[place];
  }
  if (!candidates) return std::nullopt;
  for (const auto& compiled : *candidates) {
    std::optional<Match> found = match(compiled, frame, to_host);
    if (!found) continue;
    if (compiled != candidates->front()) put_first(place, compiled);
    return found;
  }
  return std::nullopt;
}

std::shared_ptr<const CompiledSegment> ProgramCache::compile(const Place& place,
                                                             const Frame& frame) {
  const trace::Span span(trace::Phase::Compile);
  auto compiled = std::make_shared<CompiledSegment>();
  Segment& segment = compiled->segment;
  const Stopwatch stopwatch;
  const Activity activity(
      [&] { return fmt::format("compiling the model, {:.0f} s", stopwatch.seconds()); });
  const size_t threads = backend_.target().packing_threads;
  std::vector<Tensor> weights;
  if (threads > 1 && place.second == 0) weights = read_weights(plan_, *place.first, threads);
  segment = import_segment(plan_, *place.first, place.second, frame, to_host_,
                           backend_.target().waits_are_dear);
  weights.clear();
  compiled->guard_symbols = guard_symbols_of(segment);
  if (!segment.graph.outputs.empty()) {
    compiled->executable =
        compiler_ ? compiler_(std::move(segment.graph))
                  : backend_.compile(lower(std::move(segment.graph), backend_.target()));
    ++counters_.compiles;
    dump("guards.txt", [&] { return ir::str(*segment.symbols); });
  }
  segment.graph = {};
  return compiled;
}

void ProgramCache::put_first(const Place& place,
                             const std::shared_ptr<const CompiledSegment>& compiled) {
  // Declared before the lock, so that an evicted program is destroyed after it is released.
  std::shared_ptr<const Candidates> old;
  const std::lock_guard lock(mutex_);
  old = candidates_[place];
  Candidates list = {compiled};
  for (size_t i = 0; old && i < old->size() && list.size() < kCapacity; ++i) {
    if ((*old)[i] != compiled) list.push_back((*old)[i]);
  }
  candidates_[place] = std::make_shared<const Candidates>(std::move(list));
}

}  // namespace hotloop::runtime
