// The symbols of one program, and the guards under which that program is right.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/dim.hpp"

namespace hotloop::ir {

/// Where a call finds a symbol's value.
struct SymbolSource {
  enum class Kind : uint8_t {
    Size,
    Length,  ///< The part of an axis that is in use, where an input has room to grow.
    Element,
    Iteration,
  };
  Kind kind;
  size_t input = 0;
  size_t position = 0;  ///< The axis, or the element's row-major position.
};

struct Guard {
  enum class Relation : uint8_t { Equal, AtMost };
  Relation relation;
  Dim left;
  Dim right;
  bool answer;

  bool holds(std::span<const int64_t> symbols) const;
};

/// Dims point to their table, so it must outlive every question asked of them.
class SymbolTable {
 public:
  SymbolTable() = default;
  SymbolTable(const SymbolTable&) = delete;
  SymbolTable& operator=(const SymbolTable&) = delete;

  /// The size of an input's axis. Empty axes get programs of their own, so that every other
  /// program may rely on sizes of at least 1.
  Dim size(size_t input, size_t axis, int64_t hint,
           SymbolSource::Kind kind = SymbolSource::Kind::Size);

  /// An element of an input that decides a shape or a branch.
  Dim element(size_t input, size_t position, int64_t hint);

  /// The counter of a new loop, in [0, trips).
  Dim iteration(const Dim& trips);

  /// Indexed by symbol id, as are the hints. A call gives each iteration the value 0.
  const std::vector<SymbolSource>& sources() const { return sources_; }
  const std::vector<int64_t>& hints() const { return hints_; }

  const std::vector<Guard>& guards() const { return guards_; }
  bool admits(std::span<const int64_t> symbols) const;
  void record(Guard guard);

 private:
  Dim add(SymbolSource source, Atom atom);

  std::vector<SymbolSource> sources_;
  std::vector<int64_t> hints_;
  std::vector<Guard> guards_;
};

}  // namespace hotloop::ir
