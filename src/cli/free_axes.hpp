// The shapes of made-up inputs. An axis is fixed by the model, chosen by an option, a sum of other
// axes, or guessed from its name and its place.
#pragma once

#include <map>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "cli/commands.hpp"
#include "hotloop/session.hpp"

namespace hotloop::cli {

/// By the axis's name. One that has none is called after its input and its position.
using AxisSizes = std::map<std::string, int64_t>;

/// The sizes for axes whose names say nothing: in the first input, and in the others.
struct Guess {
  int64_t first;
  int64_t others;
};

/// Whether `name`, in any case, has one of these words in it.
bool mentions(std::string name, std::initializer_list<std::string_view> words);

class FreeAxes {
 public:
  /// `given` has the inputs that files give, whose sizes hold for axes of the same names.
  FreeAxes(const std::vector<TensorInfo>& inputs, const NamedTensors& given,
           const Arguments& arguments);

  /// A size for every axis. One that has a range gets its lowest.
  AxisSizes sizes_for(const Guess& guess) const;

  bool has_ranges() const;

  /// `sizes`, with each axis that has a range drawn from it, or at its highest.
  AxisSizes drawn(AxisSizes sizes, std::mt19937& random) const;
  AxisSizes highest(AxisSizes sizes) const;

  /// The names of the axes that are guessed, and of those that the options choose.
  std::set<std::string> guessed() const;
  std::set<std::string> chosen() const;

  bool is_made_up(const TensorInfo& input) const { return shapes_.contains(input.name); }
  std::vector<int64_t> shape_of(const TensorInfo& input, const AxisSizes& sizes) const;

  /// The longest axis of an input but its first, and a free one if there is any.
  int64_t length_of(const TensorInfo& input, const AxisSizes& sizes) const;

  /// The length of a decoder's cache, or 0.
  int64_t past_length(const AxisSizes& sizes) const { return past_.empty() ? 0 : sizes.at(past_); }

  /// Whether there are free axes for a cache's length, and for the count of new tokens.
  bool is_decoder() const { return !past_.empty() && !tokens_axis().empty(); }

  /// For a decoder: `sizes`, with so many tokens after so many cached ones.
  AxisSizes at_step(AxisSizes sizes, int64_t past, int64_t tokens) const;

  /// The --dim and --shape options that choose these sizes for the axes called `names`.
  std::string options_for(const AxisSizes& sizes, const std::set<std::string>& names) const;

 private:
  struct Range {
    int64_t lowest;
    int64_t highest;
    int64_t step = 1;
    bool operator==(const Range&) const = default;
  };

  struct Axis {
    int64_t constant = 0;
    std::vector<std::string> terms = {};  ///< Names whose sizes are added to that.
  };

  struct Unknown {
    int64_t usual;  ///< 0 if nothing is known of it.
    bool is_in_first_input;
  };

  static std::vector<Range> parse(std::string_view option, const std::string& value);
  std::string tokens_axis() const;
  void add_given_shape(const TensorInfo& input, const std::vector<Range>& ranges);
  Axis declared_axis(const TensorInfo& input, size_t position);
  Axis named_axis(const std::string& name, int64_t usual, const TensorInfo& input);

  const std::vector<TensorInfo>& inputs_;
  std::set<std::string> declared_names_;
  std::string past_;
  std::map<std::string, std::vector<Axis>> shapes_;
  std::map<std::string, Range> ranges_;
  std::set<std::string> from_files_;
  std::map<std::string, Unknown> unknowns_;
};

}  // namespace hotloop::cli
