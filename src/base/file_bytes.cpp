#include "base/file_bytes.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

namespace hotloop {
namespace {

[[noreturn]] void fail_with_errno() { throw std::system_error(errno, std::generic_category()); }

struct Close {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};

std::shared_ptr<void> allocate(size_t bytes) {
  return {::operator new(bytes), [](void* block) { ::operator delete(block); }};
}

}  // namespace

void SharedBytes::release_pages() const {
  if (!is_mapped) return;
  const size_t before = reinterpret_cast<uintptr_t>(view.data()) % getpagesize();
  madvise(const_cast<char*>(view.data()) - before, before + view.size(), MADV_DONTNEED);
}

SharedBytes copy_bytes(std::string_view bytes) {
  const std::shared_ptr<void> owner = allocate(bytes.size());
  auto* data = static_cast<char*>(owner.get());
  std::ranges::copy(bytes, data);
  return {owner, {data, bytes.size()}};
}

SharedBytes file_bytes(const std::filesystem::path& path) {
  const size_t size = std::filesystem::file_size(path);
  const std::unique_ptr<std::FILE, Close> file(std::fopen(path.c_str(), "rbe"));
  if (!file) fail_with_errno();

  if (size <= kLargestFileRead) {
    const std::shared_ptr<void> owner = allocate(size);
    const size_t read = std::fread(owner.get(), 1, size, file.get());
    if (std::ferror(file.get()) != 0) fail_with_errno();
    return {owner, {static_cast<char*>(owner.get()), read}};
  }
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (data == MAP_FAILED) fail_with_errno();
  return {
      {data, [size](void* block) { munmap(block, size); }}, {static_cast<char*>(data), size}, true};
}

}  // namespace hotloop
