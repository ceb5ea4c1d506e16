// The contents of a file, read-only, for as long as anything shares them.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string_view>

namespace hotloop {

struct SharedBytes {
  std::shared_ptr<void> owner;
  std::string_view view;
  bool is_mapped = false;

  SharedBytes part(std::string_view inside) const { return {owner, inside, is_mapped}; }

  /// Takes a mapping's pages out of the process's memory. They come back when they are read.
  void release_pages() const;
};

SharedBytes copy_bytes(std::string_view bytes);

inline constexpr size_t kLargestFileRead = size_t{32} << 20;

/// Large files are mapped. Small ones are read, so that overwriting them later does no harm.
/// Throws std::system_error.
SharedBytes file_bytes(const std::filesystem::path& path);

}  // namespace hotloop
