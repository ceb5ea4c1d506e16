#include "cli/size_search.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <map>
#include <tuple>

#include "base/stopwatch.hpp"

namespace hotloop::cli {
namespace {

constexpr double kMostSeconds = 10;
constexpr int64_t kLargestProposal = 1 << 20;
constexpr int64_t kMostGrowth = 128;

/// Where a candidate comes from, the most promising first.
enum class Source : uint8_t { FirstGuess, Named, OtherGuess, Scaled, Shifted, Blind, OfOne };

struct Clues {
  std::string form;  ///< The message without its sizes, which tells one obstacle from another.
  std::set<int64_t> sizes;
};

/// Digits in quotes or at the end of a word belong to names.
Clues clues_in(const std::string& message) {
  Clues clues;
  bool is_quoted = false;
  for (const char* at = message.c_str(); *at != '\0';) {
    const bool in_word =
        !clues.form.empty() && std::isalnum(static_cast<uint8_t>(clues.form.back())) != 0;
    if (is_quoted || in_word || std::isdigit(static_cast<uint8_t>(*at)) == 0) {
      is_quoted = is_quoted != (*at == '"');
      clues.form += *at++;
      continue;
    }
    char* end = nullptr;
    const int64_t size = std::strtoll(at, &end, 10);
    if (size > 1 && size <= INT32_MAX) clues.sizes.insert(size);
    at = end;
  }
  return clues;
}

class Search {
 public:
  explicit Search(const std::set<std::string>& variables) : variables_(variables) {}

  std::optional<AxisSizes> run(const std::vector<AxisSizes>& guesses, const Attempt& attempt) {
    for (const AxisSizes& guess : guesses) {
      candidates_.emplace(Rank{candidates_.empty() ? Source::FirstGuess : Source::OtherGuess, 0, 0},
                          guess);
    }
    // These come last, since a model may take them by broadcasting, and do none of its real work.
    for (const int64_t tiny : {3, 1}) {
      AxisSizes sizes = guesses.front();
      for (const std::string& axis : variables_) sizes[axis] = std::min(sizes[axis], tiny);
      candidates_.emplace(Rank{Source::OfOne, 0, 0}, std::move(sizes));
    }
    std::optional<Stopwatch> clock;  // From the first refusal on, since that call may compile.
    while (!candidates_.empty() && (!clock || clock->seconds() < kMostSeconds)) {
      const auto next = candidates_.extract(candidates_.begin());
      if (!tried_.insert(next.mapped()).second) continue;
      const std::optional<Refusal> refusal = attempt(next.mapped());
      if (!refusal) return next.mapped();
      if (!clock) clock.emplace();
      const Clues clues = clues_in(refusal->message);
      if (!obstacles_.insert(clues.form).second) continue;
      for (const std::string& axis : variables_) {
        propose_changes(next.mapped(), axis, clues, refusal->is_of_sizes);
      }
    }
    return std::nullopt;
  }

 private:
  /// The source, then the latest obstacle first, then the smallest change first.
  using Rank = std::tuple<Source, int64_t, double>;

  void propose_changes(const AxisSizes& refused, const std::string& axis, const Clues& clues,
                       bool may_grow) {
    const int64_t now = refused.at(axis);
    const auto propose = [&](Source source, int64_t size) {
      if (size < 1 || size > std::min(kLargestProposal, may_grow ? now * kMostGrowth : now)) return;
      AxisSizes changed = refused;
      changed[axis] = size;
      const double change = std::log(static_cast<double>(size) / static_cast<double>(now));
      // An axis of 1 is most likely a batch, and is right as it is.
      candidates_.emplace(
          Rank{now == 1 ? Source::OfOne : source, -std::ssize(obstacles_), std::abs(change)},
          std::move(changed));
    };
    if (now > INT32_MAX) return;
    for (const int64_t wanted : clues.sizes) {
      propose(Source::Named, wanted);
      for (const int64_t found : clues.sizes) {
        if (now * wanted % found == 0) propose(Source::Scaled, now * wanted / found);
        propose(Source::Shifted, now + wanted - found);
      }
    }
    for (const int64_t factor : {2, 4, 8, 16, 64}) {
      propose(Source::Blind, now * factor);
      propose(Source::Blind, now / factor);
    }
    propose(Source::OfOne, 1);
  }

  const std::set<std::string>& variables_;
  std::multimap<Rank, AxisSizes> candidates_;
  std::set<AxisSizes> tried_;
  std::set<std::string> obstacles_;
};

}  // namespace

std::optional<AxisSizes> search_sizes(const std::vector<AxisSizes>& guesses,
                                      const std::set<std::string>& variables,
                                      const Attempt& attempt) {
  return Search(variables).run(guesses, attempt);
}

}  // namespace hotloop::cli
