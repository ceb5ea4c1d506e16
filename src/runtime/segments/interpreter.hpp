// One call of a model. It runs segment after segment, and the host runs the control flow that no
// single program can hold, with the large tensors staying on the device.
#pragma once

#include <atomic>
#include <vector>

#include "onnx/control_flow.hpp"
#include "onnx/plan.hpp"
#include "program/backend.hpp"
#include "runtime/segments/call_costs.hpp"
#include "runtime/segments/frame.hpp"
#include "runtime/segments/program_cache.hpp"

namespace hotloop::runtime {

/// What a session's random operators draw from.
class Entropy {
 public:
  explicit Entropy(const onnx::Plan& plan) : slot_(plan.entropy) {}

  /// Puts a new value in the frame, if the model needs one.
  void renew(Frame& frame);

 private:
  onnx::Slot slot_;
  std::atomic<uint64_t> uses_ = 0;
};

/// What a call does beside computing its results.
struct Manner {
  Memory results = Memory::Host;
  Timing* timing = nullptr;
  const Progress* tuning = nullptr;  ///< If it is set, each program is tuned first.
  CallCosts* costs = nullptr;
  /// Gives the first frame its links, and tensors that have room to grow.
  std::function<void(Frame&)> link = {};
  /// Becomes true just before a program runs that writes over entries of a linked input.
  bool* overwrites = nullptr;
};

class Interpreter {
 public:
  using Helds = std::vector<Held>;

  Interpreter(ProgramCache& programs, Backend& backend, Entropy& entropy, Frame frame,
              const Manner& manner)
      : programs_(programs),
        backend_(backend),
        entropy_(entropy),
        frame_(std::move(frame)),
        manner_(manner) {}

  Interpreter(const Interpreter&) = delete;

  /// The outputs of the main block, whose inputs are in the frame.
  Helds run(const onnx::Block& main);

 private:
  Helds run_block(const onnx::Block& block);
  Match program_for(const onnx::Block& block, size_t start);
  void wait_for_backlog();
  void check_updates(const Match& match) const;
  Helds run_segment(const Match& match);
  Helds run_body(const onnx::Block& body, Helds inputs);

  using Slots = std::vector<Slot>;
  Helds run_flow(const onnx::IfFlow& flow, Slots slots);
  Helds run_flow(const onnx::LoopFlow& flow, Slots slots);
  Helds run_flow(const onnx::ScanFlow& flow, Slots slots);
  Helds run_flow(const onnx::MapFlow& flow, Slots slots);

  Tensor fetched(const Tensor& tensor);
  Tensor host_tensor(const Held& held);
  int64_t number(const Held& held);

  ProgramCache& programs_;
  Backend& backend_;
  Entropy& entropy_;
  Frame frame_;
  Manner manner_;
  const onnx::Node* stopped_at_ = nullptr;  ///< What keeps the next segment from the last.
  bool is_in_body_ = false;
  std::unique_ptr<Backlog> backlog_;
  ToHost to_host_ = [this](const Tensor& tensor) { return fetched(tensor); };
};

}  // namespace hotloop::runtime
