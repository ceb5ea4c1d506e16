// A session and its first call, with the inputs that no file gives made up.
#pragma once

#include "cli/commands.hpp"
#include "cli/input_maker.hpp"
#include "hotloop/session.hpp"

namespace hotloop::cli {

Session open_session(const Arguments& arguments);

struct FirstCall {
  NamedTensors feed;
  double seconds = 0;
  AxisSizes sizes;
};

/// Runs the model on the maker's inputs. Sizes that neither the model nor the arguments fix are
/// guessed, and guessed again if the model refuses them.
FirstCall first_call(Session& session, const InputMaker& maker);

/// The same, for a command that takes no range of sizes.
FirstCall call_with_made_up_inputs(Session& session, const Arguments& arguments);

/// A copy in the memory of the session's GPU.
NamedTensors moved_to_gpu(const NamedTensors& feed, const Session& session,
                          const Arguments& arguments);

}  // namespace hotloop::cli
