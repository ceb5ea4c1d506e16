// Times a decoder as it is used: a prompt into an empty cache, and then one token after another.
#pragma once

#include <optional>
#include <string>

#include "base/json.hpp"
#include "cli/input_maker.hpp"

namespace hotloop::cli {

struct Generation {
  int64_t prompt_tokens;
  int64_t new_tokens;
  double prompt_seconds = 0;
  double token_seconds = 0;  ///< The mean.
  std::string refusal = {};  ///< Why there are no times, if there are none.

  std::string text() const;
  Json data() const;
};

/// Nothing unless the model takes token ids and a cache. `sizes` are some that it has run at.
std::optional<Generation> time_generation(Session& session, const InputMaker& maker,
                                          const AxisSizes& sizes, const Arguments& arguments);

}  // namespace hotloop::cli
