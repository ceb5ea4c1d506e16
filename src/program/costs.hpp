// What a program's steps cost at one set of sizes: the work that each holds, and its time.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "program/program.hpp"

namespace hotloop {

/// The figures are those of one run.
struct StepCost {
  std::string name;
  std::vector<std::string> origins;
  std::string operands;      ///< The types that a product multiplies, such as "uint8 x int8".
  std::string float_reason;  ///< Why those are floats, if the model's are quantised.
  int64_t runs = 0;
  bool is_convolution = false;
  bool is_in_cell = false;  ///< Whether it lies in a loop that is a recurrence.
  double operations = 0;    ///< The scalar ones of its fused code.
  double seconds = 0;
  double flops = 0;  ///< Of its products alone.
  double bytes = 0;  ///< The least that it can move: each element that it touches, once.
};

struct ProgramCost {
  std::vector<StepCost> steps;
  int64_t weight_bytes = 0;
  int64_t arena_bytes = 0;
};

/// Leaves the runs and the time to the back end. A loop stands for all the trips of its body.
StepCost work_of(const Program& program, const Step& step, std::span<const int64_t> symbols);

/// All but the times and the arena, for a back end that repeats the steps of every loop.
ProgramCost work_of(const Program& program, std::span<const int64_t> symbols);

int64_t weight_bytes_of(const Program& program, std::span<const int64_t> symbols);

/// Such as "convolution".
const char* kind_of(const Step& step);

/// A step's origins, shortened to fit on a line.
std::string summary_of(std::span<const std::string> origins);

}  // namespace hotloop
