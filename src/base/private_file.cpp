#include "base/private_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

namespace hotloop {
namespace {

class Descriptor {
 public:
  explicit Descriptor(int opened) : number(opened) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number >= 0) close(number);
  }

  const int number;
};

/// Repeats `read` or `write` until all the bytes have moved. False if they cannot.
template <class Transfer, class Byte>
bool transfer_all(Transfer transfer, const Descriptor& file, Byte* data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t moved = transfer(file.number, data + done, bytes - done);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return false;
    done += static_cast<size_t>(moved);
  }
  return true;
}

void make_folders(const std::filesystem::path& folder) {
  std::filesystem::path above;
  for (const std::filesystem::path& part : folder) mkdir((above /= part).c_str(), S_IRWXU);
}

}  // namespace

std::optional<std::string> read_private_file(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status {};
  if (fstat(file.number, &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid()) {
    return std::nullopt;
  }
  std::string contents(static_cast<size_t>(status.st_size), '\0');
  if (!transfer_all(read, file, contents.data(), contents.size())) return std::nullopt;
  return contents;
}

void write_private_file(const std::filesystem::path& path, std::string_view contents) {
  make_folders(path.parent_path());
  std::string temporary = path.string() + ".XXXXXX";
  const Descriptor file(mkostemp(temporary.data(), O_CLOEXEC));
  if (file.number < 0) return;
  if (!transfer_all(write, file, contents.data(), contents.size()) ||
      std::rename(temporary.c_str(), path.c_str()) != 0) {
    unlink(temporary.c_str());
  }
}

}  // namespace hotloop
