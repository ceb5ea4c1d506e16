// Where the disk cache lies, and which files there are its own.
#pragma once

#include <filesystem>

namespace hotloop {

/// HOTLOOP_CACHE_DIR, or else one under the user's cache folder. Empty if the user has no home.
std::filesystem::path cache_folder();

/// Whether the file is named by a digest, as entries and their temporary files are.
bool is_cache_entry(const std::filesystem::path& path);

}  // namespace hotloop
