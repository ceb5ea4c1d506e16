// Files that are their user's alone, such as cached code, which nobody else may read or plant.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace hotloop {

/// Nothing unless `path` is a readable, regular file that this user owns.
std::optional<std::string> read_private_file(const std::filesystem::path& path);

/// Replaces the file in one step, or leaves it as it was. Missing folders are made, private too.
/// A writer that is killed leaves a temporary file, whose name is the file's with a suffix.
void write_private_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace hotloop
