// Makes up the inputs that no file gives, with values that their names suggest.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "cli/commands.hpp"
#include "cli/free_axes.hpp"
#include "hotloop/session.hpp"

namespace hotloop::cli {

class InputMaker {
 public:
  InputMaker(const Session& session, const Arguments& arguments);

  const FreeAxes& axes() const { return axes_; }

  /// The inputs that files give, and the others at these sizes.
  NamedTensors make(const AxisSizes& sizes, const Links& left_out = {}) const;

  /// Draws the random elements for these sizes now. Later feeds, which must be no larger, borrow
  /// them.
  void prepare_for(const AxisSizes& sizes);

 private:
  /// The value of every element, if the input is not random.
  std::optional<double> usual_value(const TensorInfo& input, const AxisSizes& sizes) const;
  Tensor made_up(const TensorInfo& input, const AxisSizes& sizes) const;

  const std::vector<TensorInfo>& inputs_;
  NamedTensors given_;
  FreeAxes axes_;
  int seed_;
  std::map<std::string, Tensor> prepared_;
};

}  // namespace hotloop::cli
