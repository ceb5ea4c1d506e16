// An execution context's bindings, and which of them may be moved on to other sizes.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <vector>

namespace hotloop::cuda {

class Binding;

class BindingCache {
 public:
  /// The program, where each input and output lies, and then the symbols.
  struct Key {
    std::vector<int64_t> kind;
    std::vector<int64_t> symbols;
    bool operator==(const Key&) const = default;
  };

  /// Room to build a key in, so that a lookup allocates nothing.
  Key spare_key;

  /// Null if there is none.
  Binding* find(const Key& key);

  /// Makes the binding for a key that was not found. If its sizes are new, and so were the last
  /// few, as when a cache grows by a token a call, then they are unlikely to come again: `make` is
  /// also given the binding before, which is then no longer kept, to move on or to drop. The same
  /// goes for sizes in a cycle too long to keep, which would otherwise each push out the next.
  using Make = std::function<std::shared_ptr<Binding>(std::shared_ptr<Binding> spent)>;
  Binding& add(const Key& key, const Make& make);

  void clear() { entries_.clear(); }

 private:
  struct Entry {
    Key key;
    std::shared_ptr<Binding> binding;
    int64_t new_in_a_row;  ///< Calls of its kind, up to its own. 0 once it has been used again.
    int64_t last_use;
  };

  std::list<Entry> entries_;  ///< The latest used comes first.

  /// A key whose binding was given up. One that comes back is not new.
  struct Spent {
    uint64_t hash;
    int64_t last_use;
  };

  std::shared_ptr<Binding> give_up(std::list<Entry>::iterator entry);

  std::array<Spent, 1024> spent_{};
  size_t spent_count_ = 0;
  int64_t uses_ = 0;
};

}  // namespace hotloop::cuda
