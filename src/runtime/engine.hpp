// A model on one device.
#pragma once

#include <vector>

#include "runtime/device.hpp"
#include "runtime/segments/interpreter.hpp"
#include "runtime/segments/program_cache.hpp"
#include "runtime/shortcuts.hpp"

namespace hotloop::runtime {

/// Safe to share between threads. The plan and the counters must outlive it.
class Engine {
 public:
  Engine(const onnx::Plan& plan, Device opened, Counters& counters,
         ProgramCache::Compiler compiler = {})
      : device(std::move(opened)),
        plan_(plan),
        programs_(plan, *device.backend, counters, std::move(compiler)) {}

  bool is_gpu() const { return device.name != "cpu"; }

  /// The model's outputs. The frame's tensors may be in any memory.
  std::vector<Held> run(Frame frame, Entropy& entropy, const Manner& manner = {});

  /// The program that a call starts with.
  Match first_program(const Frame& frame) {
    return programs_.find_or_compile(plan_.main, 0, frame);
  }

  const Device device;
  Shortcuts shortcuts;

 private:
  const onnx::Plan& plan_;
  ProgramCache programs_;
};

/// Whether any of the model's inputs is in GPU memory.
bool has_gpu_input(const onnx::Plan& plan, const Frame& frame);

}  // namespace hotloop::runtime
