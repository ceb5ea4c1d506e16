#include "cli/npy.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <system_error>
#include <utility>

#include "base/dtype.hpp"
#include "base/fail.hpp"
#include "base/file_bytes.hpp"
#include "cli/text.hpp"

namespace hotloop::cli {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kLongestHeader = 0xffff;

/// NumPy's code without the byte order, such as "f4".
std::string type_code(DType dtype) {
  char kind = 'V';
  if (dtype == DType::Bool) kind = 'b';
  if (is_integer(dtype)) kind = is_signed_integer(dtype) ? 'i' : 'u';
  if (is_float(dtype) && dtype != DType::BFloat16) kind = 'f';
  return fmt::format("{}{}", kind, size_of(dtype));
}

/// The same elements in row-major order, given them in column-major order.
Tensor from_column_major(const Tensor& source) {
  const std::vector<int64_t>& shape = source.shape();
  Tensor result = Tensor::empty(source.dtype(), shape);
  const size_t width = size_of(source.dtype());
  const int64_t count = source.count();
  for (int64_t from = 0; from < count; ++from) {
    int64_t rest = from;
    int64_t to = 0;
    for (const int64_t size : shape) {
      to = to * size + rest % size;
      rest /= size;
    }
    std::memcpy(static_cast<char*>(result.data()) + to * width,
                static_cast<const char*>(source.data()) + from * width, width);
  }
  return result;
}

void swap_bytes(const Tensor& tensor) {
  const size_t width = size_of(tensor.dtype());
  char* const end = static_cast<char*>(tensor.data()) + tensor.bytes();
  for (char* element = static_cast<char*>(tensor.data()); element != end; element += width) {
    std::reverse(element, element + width);
  }
}

class Reader {
 public:
  Reader(std::string_view contents, const std::string& label) : rest_(contents), label_(label) {
    const std::string_view start = take(kMagic.size() + 2);
    if (!start.starts_with(kMagic)) refuse("it is not a .npy file");
    const std::string_view digits = take(start[kMagic.size()] == 1 ? 2 : 4);
    size_t length = 0;
    std::memcpy(&length, digits.data(), digits.size());
    if (length > kLongestHeader) refuse("its header is too long");
    header_ = take(length);
  }

  Tensor read(DType expected) {
    const std::string_view code = field("'descr':", '\'', '\'');
    const auto shape = parse_sizes(field("'shape':", '(', ')'), ',');
    if (!shape || code.empty()) refuse("its header is damaged");
    const DType dtype = dtype_of(code.substr(1), expected);

    // The size is checked before it is allocated, as the header may claim anything.
    auto bytes = static_cast<double>(size_of(dtype));
    for (const int64_t size : *shape) bytes *= static_cast<double>(size);
    if (bytes > static_cast<double>(rest_.size())) refuse("it ends too soon");
    Tensor tensor = Tensor::empty(dtype, *shape);
    rest_.copy(static_cast<char*>(tensor.data()), tensor.bytes());
    if (code.front() == '>') swap_bytes(tensor);
    const bool column_major = header_.find("True") != std::string::npos;
    return column_major ? from_column_major(tensor) : tensor;
  }

 private:
  [[noreturn]] void refuse(std::string_view reason) const {
    fail<InputError>("cannot read {}: {}; write an array of numbers with numpy.save", label_,
                     reason);
  }

  std::string_view take(size_t bytes) {
    if (bytes > rest_.size()) refuse("it ends too soon");
    return std::exchange(rest_, rest_.substr(bytes)).substr(0, bytes);
  }

  /// The header's text after `key`, between `open` and `close`.
  std::string_view field(std::string_view key, char open, char close) const {
    const size_t at = header_.find(key);
    if (at == std::string::npos) refuse("its header is damaged");
    const size_t start = header_.find_first_not_of(' ', at + key.size());
    const size_t end = header_.find(close, start + 1);
    if (start == std::string::npos || header_[start] != open || end == std::string::npos) {
      refuse("its header is damaged or describes records");
    }
    return header_.substr(start + 1, end - start - 1);
  }

  DType dtype_of(std::string_view code, DType expected) const {
    if (code == type_code(expected)) return expected;
    if (code == "f1" && expected == DType::Float8E5M2) return expected;  // As ml_dtypes spells it.
    for (int index = 0; index <= static_cast<int>(DType::Float64); ++index) {
      const auto dtype = static_cast<DType>(index);
      if (dtype != DType::BFloat16 && code == type_code(dtype)) return dtype;
    }
    refuse(fmt::format("its elements are of type \"{}\", and not {}", code, name_of(expected)));
  }

  std::string_view rest_;
  const std::string& label_;
  std::string_view header_;
};

}  // namespace

Tensor parse_npy(std::string_view contents, const std::string& label, DType expected) {
  return Reader(contents, label).read(expected);
}

Tensor read_npy(const std::filesystem::path& path, DType expected) try {
  return parse_npy(file_bytes(path).view, path.string(), expected);
} catch (const std::system_error& error) {
  fail<InputError>("cannot read {}: {}; check the path", path.string(), error.code().message());
}

std::string npy_header(const Tensor& tensor) {
  std::string sizes;
  for (const int64_t size : tensor.shape()) sizes += fmt::format("{},", size);
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({})}}",
                                   type_code(tensor.dtype()), sizes);
  const size_t used = kMagic.size() + 4 + header.size();
  header.append(63 - used % 64, ' ').push_back('\n');  // The elements start at a multiple of 64.
  return fmt::format("{}{}{}{}{}{}", kMagic, '\1', '\0', static_cast<char>(header.size() & 0xff),
                     static_cast<char>(header.size() >> 8), header);
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  std::ofstream file(path, std::ios::binary);
  file << npy_header(tensor);
  file.write(static_cast<const char*>(tensor.data()), static_cast<std::streamsize>(tensor.bytes()));
  file.close();
  if (!file)
    fail<Error>("cannot write {}: {}; choose another path", path.string(),
                std::generic_category().message(errno));
}

}  // namespace hotloop::cli
