// Where memory lies, and the allocators that hand it to the caller.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "hotloop/tensor.hpp"

namespace hotloop::ort {

struct MemoryInfo {
  std::string name = "Cpu";
  int allocator_type = 0;
  int id = 0;
  int memory_type = 0;

  bool operator==(const MemoryInfo&) const = default;
  Memory memory() const { return name == "Cuda" ? Memory::Device : Memory::Host; }

  /// Raises a status if no tensor can lie there.
  void require_served() const;
};

/// Has the layout of OrtAllocator, which callers also implement.
struct Allocator {
  uint32_t version;
  void* (*allocate_bytes)(Allocator*, size_t);
  void (*free)(Allocator*, void*);
  const MemoryInfo* (*info)(const Allocator*);

  /// Null for no bytes. Raises a status if there is no memory.
  void* allocate(size_t bytes);

  template <class T>
  T* array(size_t count) {
    return static_cast<T*>(allocate(count * sizeof(T)));
  }

  /// Ends it with a zero.
  char* copy(std::string_view text);
};

}  // namespace hotloop::ort
