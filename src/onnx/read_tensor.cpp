#include "onnx/read_tensor.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <system_error>

#include "base/fail.hpp"
#include "base/limits.hpp"
#include "onnx/model.hpp"

namespace hotloop::onnx {
namespace {

namespace fs = std::filesystem;
using wire::delimited;
using wire::varint;

struct TensorFields {
  std::vector<int64_t> shape;
  int64_t type = 0;
  std::string_view raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<int64_t> integers;
  bool is_external = false;
  std::map<std::string, std::string> external;
};

TensorFields read_fields(wire::Message message, std::string& name) {
  TensorFields fields;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case varint(1):
      case delimited(1): wire::append(message, fields.shape); break;
      case varint(2): fields.type = message.get_int64(); break;
      case wire::fixed32(4):
      case delimited(4): wire::append(message, fields.floats); break;
      case varint(5):
      case delimited(5):
      case varint(7):
      case delimited(7):
      case varint(11):
      case delimited(11): wire::append(message, fields.integers); break;
      case delimited(8): name = message.get_string(); break;
      case delimited(9): fields.raw = wire::bytes(message); break;
      case wire::fixed64(10):
      case delimited(10): wire::append(message, fields.doubles); break;
      case delimited(13): wire::read_entry(message.get_message(), fields.external); break;
      case varint(14): fields.is_external = message.get_int64() == 1; break;
      default: message.skip();
    }
  }
  return fields;
}

size_t elements_in_a_byte(DType dtype) {
  if (dtype == DType::Int2 || dtype == DType::UInt2) return 4;
  return dtype == DType::Int4 || dtype == DType::UInt4 || dtype == DType::Float4E2M1 ? 2 : 1;
}

size_t checked_count(const std::vector<int64_t>& shape) {
  if (shape.size() > limits::kHighestRank) {
    fail<UnsupportedError>("it has {} axes, and the limit is {}", shape.size(),
                           limits::kHighestRank);
  }
  double extent = 1;
  size_t count = 1;
  for (const int64_t size : shape) {
    extent *= static_cast<double>(std::max<int64_t>(size, 1));
    if (size < 0 || extent > limits::kMostElements) {
      fail<ModelError>("it cannot have an axis of size {}", size);
    }
    count *= size;
  }
  return count;
}

/// The elements of the typed fields, laid out as raw ones are.
SharedBytes typed_bytes(const TensorFields& fields, DType dtype) {
  const auto copy_of = [](const auto& list) {
    return copy_bytes({reinterpret_cast<const char*>(list.data()), list.size() * sizeof(list[0])});
  };
  if (dtype == DType::Float32) return copy_of(fields.floats);
  if (dtype == DType::Float64) return copy_of(fields.doubles);
  const size_t width = size_of(dtype);
  std::string bytes(fields.integers.size() * width, '\0');
  for (size_t i = 0; i < fields.integers.size(); ++i) {
    std::memcpy(&bytes[i * width], &fields.integers[i], width);
  }
  return copy_bytes(bytes);
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

/// A model must not be able to read any file that its user can. Download caches keep a model and
/// its data as links into one other folder, so that folder counts as the model's too.
fs::path confined(const fs::path& model, const fs::path& location) {
  const fs::path folder = fs::canonical(fs::absolute(model).parent_path());
  const fs::path named = (folder / location).lexically_normal();
  if (location.is_relative() && location.native().find('\0') == std::string::npos &&
      is_inside(named, folder)) {
    fs::path target = fs::weakly_canonical(named);
    if (is_inside(target, folder) || is_inside(target, fs::weakly_canonical(model).parent_path())) {
      return target;
    }
  }
  fail<ModelError>(
      "its external data \"{}\" is outside the model's folder; save the model with its data "
      "beside it",
      location.string());
}

size_t number_at(const std::map<std::string, std::string>& entries, const std::string& key,
                 size_t fallback) {
  const auto found = entries.find(key);
  if (found == entries.end()) return fallback;
  const std::string& text = found->second;
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail<ModelError>("the {} of its external data is \"{}\", which is not a size", key, text);
  }
  return number;
}

}  // namespace

std::shared_ptr<const Initializer> from_bytes(DType dtype, const std::vector<int64_t>& shape,
                                              const SharedBytes& bytes) {
  const size_t packing = elements_in_a_byte(dtype);
  if (packing > 1 || dtype == DType::Bool) {
    Tensor tensor = Tensor::empty(dtype, shape);
    const size_t bits = 8 / packing;
    const std::span<uint8_t> elements = tensor.elements<uint8_t>();
    for (size_t i = 0; i < elements.size(); ++i) {
      const unsigned byte = static_cast<uint8_t>(bytes.view[i / packing]);
      const unsigned element = (byte >> (i % packing * bits)) & ((1U << bits) - 1);
      elements[i] = dtype == DType::Bool ? std::min(element, 1U) : element;
    }
    bytes.release_pages();
    return std::make_shared<const Initializer>(tensor);
  }
  return std::make_shared<const Initializer>(dtype, shape, bytes);
}

TensorReader::TensorReader(SharedBytes file, std::optional<fs::path> path,
                           std::map<std::string, Tensor> replacements)
    : file_(std::move(file)),
      path_(std::move(path)),
      replacements_(std::move(replacements)),
      allowance_(limits::kTensorBytesForFree +
                 limits::kTensorBytesForAFileByte * file_.view.size()) {}

void TensorReader::spend(size_t bytes) {
  if (bytes > allowance_) {
    fail<UnsupportedError>(
        "the tensors take over 2 GiB and {} times the size of their files; store them dense",
        limits::kTensorBytesForAFileByte);
  }
  allowance_ -= bytes;
}

SharedBytes TensorReader::external(const std::map<std::string, std::string>& entries,
                                   size_t bytes) {
  if (!entries.contains("location")) fail<ModelError>("its external data has no location");
  const std::string& location = entries.at("location");
  if (!path_) {
    fail<ModelError>(
        "its elements are in the file \"{}\"; load the model by its path, not as bytes", location);
  }
  if (!locations_.contains(location)) {
    try {
      const fs::path target = locations_[location] = confined(*path_, location);
      if (!external_files_.contains(target)) {
        external_files_.emplace(target, file_bytes(target));
        allowance_ += limits::kTensorBytesForAFileByte * external_files_.at(target).view.size();
      }
    } catch (const std::system_error& error) {
      fail<ModelError>("cannot read its external data \"{}\": {}; put that file beside the model",
                       location, error.code().message());
    }
  }
  const SharedBytes& file = external_files_.at(locations_.at(location));
  const size_t offset = number_at(entries, "offset", 0);
  // As in ONNX Runtime, a length of 0 is one that is left out.
  const size_t stated = number_at(entries, "length", 0);
  const size_t length = stated != 0 ? stated : bytes;
  if (offset > file.view.size() || length > file.view.size() - offset) {
    fail<ModelError>(
        "it needs {} bytes at offset {} of \"{}\", which has only {}; get that file again", length,
        offset, location, file.view.size());
  }
  return file.part(file.view.substr(offset, length));
}

std::shared_ptr<const Initializer> TensorReader::dense(wire::Message message, std::string& name) {
  const TensorFields fields = read_fields(message, name);
  const DType dtype = dtype_from_code(fields.type);
  if (const auto found = replacements_.find(name); found != replacements_.end()) {
    const Tensor& given = found->second;
    if (given.dtype() != dtype || given.shape() != fields.shape) {
      fail<InputError>("the initialiser \"{}\" is {}, but {} is given for it; give one that fits",
                       name, describe(Tensor(dtype, fields.shape, nullptr)), describe(given));
    }
    return std::make_shared<const Initializer>(given);
  }
  try {
    const size_t unpacked = checked_count(fields.shape) * size_of(dtype);
    const size_t packing = elements_in_a_byte(dtype);
    const size_t needed = (unpacked + packing - 1) / packing;
    SharedBytes bytes;
    if (fields.is_external) {
      bytes = external(fields.external, needed);
    } else {
      bytes = fields.raw.empty() ? typed_bytes(fields, dtype) : file_.part(fields.raw);
    }
    if (bytes.view.size() != needed) {
      fail<ModelError>("{} takes {} bytes, but the file has {} for it",
                       describe(Tensor(dtype, fields.shape, nullptr)), needed, bytes.view.size());
    }
    spend(unpacked);
    return from_bytes(dtype, fields.shape, bytes);
  } catch (const ModelError& error) {
    fail<ModelError>("tensor \"{}\": {}", name, error.what());
  }
}

std::shared_ptr<const Initializer> TensorReader::sparse(wire::Message message, std::string& name) {
  Tensor values = Tensor::empty(DType::Float32, {0});
  Tensor indices = Tensor::empty(DType::Int64, {0});
  std::vector<int64_t> shape;
  std::string unused;
  if (const auto stored = wire::merged(message, 1)) values = dense(*stored, name)->tensor();
  if (const auto stored = wire::merged(message, 2)) indices = dense(*stored, unused)->tensor();
  while (message.next()) {
    switch (message.tag_and_type()) {
      case varint(3):
      case delimited(3): wire::append(message, shape); break;
      default: message.skip();
    }
  }
  spend(checked_count(shape) * size_of(values.dtype()));
  Tensor result = Tensor::empty(values.dtype(), shape);
  const std::span<char> target(static_cast<char*>(result.data()), result.bytes());
  std::ranges::fill(target, 0);

  // Each value has either one row-major position or a row of coordinates.
  const std::vector<int64_t> extents =
      indices.shape().size() == 2 ? shape : std::vector<int64_t>{result.count()};
  if (indices.dtype() != DType::Int64 || indices.count() != values.count() * std::ssize(extents)) {
    fail<ModelError>("sparse tensor \"{}\": its indices are {}, for {} values", name,
                     describe(indices), values.count());
  }
  const size_t width = size_of(values.dtype());
  const int64_t* index = indices.elements<int64_t>().data();
  for (int64_t i = 0; i < values.count(); ++i) {
    int64_t position = 0;
    for (const int64_t extent : extents) {
      if (*index < 0 || *index >= extent) {
        fail<ModelError>("sparse tensor \"{}\": index {} is out of range", name, *index);
      }
      position = position * extent + *index++;
    }
    std::memcpy(&target[position * width], static_cast<char*>(values.data()) + i * width, width);
  }
  return std::make_shared<const Initializer>(result);
}

}  // namespace hotloop::onnx
