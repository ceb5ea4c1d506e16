// Protobuf fields, through protozero. A field of an unexpected wire type counts as unknown.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace hotloop::onnx::wire {

using protozero::pbf_wire_type;

/// Adds what protobuf allows and protozero lacks: groups, and a message that comes in pieces.
class Message : public protozero::pbf_reader {
 public:
  using pbf_reader::pbf_reader;

  /// Moves to the next field. Groups are skipped, since ONNX has none.
  bool next();

  /// Moves to the next length-delimited field of this number.
  bool next(uint32_t field);

  Message get_message() { return Message(get_view()); }

  /// Where a field that is one message occurs again, the later fields follow the earlier ones.
  void merge(const Message& later) { later_.push_back(later.data()); }

 private:
  std::vector<protozero::data_view> later_;
  size_t pieces_read_ = 0;
};

/// All the occurrences of a field that is one message, merged. Nothing if there are none.
std::optional<Message> merged(Message owner, uint32_t field);

// The labels for `switch (message.tag_and_type())`.

constexpr uint32_t varint(uint32_t field) {
  return protozero::tag_and_type(field, pbf_wire_type::varint);
}
constexpr uint32_t fixed32(uint32_t field) {
  return protozero::tag_and_type(field, pbf_wire_type::fixed32);
}
constexpr uint32_t fixed64(uint32_t field) {
  return protozero::tag_and_type(field, pbf_wire_type::fixed64);
}
constexpr uint32_t delimited(uint32_t field) {
  return protozero::tag_and_type(field, pbf_wire_type::length_delimited);
}

inline std::string_view bytes(Message& message) {
  const protozero::data_view view = message.get_view();
  return {view.data(), view.size()};
}

/// Adds a StringStringEntryProto to `entries`.
inline void read_entry(Message message, std::map<std::string, std::string>& entries) {
  std::string key;
  std::string value;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case delimited(1): key = message.get_string(); break;
      case delimited(2): value = message.get_string(); break;
      default: message.skip();
    }
  }
  entries[key] = value;
}

/// Appends the current piece of a repeated field of int64, float or double, packed or not.
template <class T>
void append(Message& message, std::vector<T>& list) {
  const bool packed = message.wire_type() == pbf_wire_type::length_delimited;
  if constexpr (std::is_integral_v<T>) {
    if (!packed) return list.push_back(message.get_int64());
    for (const int64_t element : message.get_packed_int64()) list.push_back(element);
  } else {
    if (!packed) {
      return list.push_back(sizeof(T) == 4 ? message.get_float()
                                           : static_cast<T>(message.get_double()));
    }
    const std::string_view data = bytes(message);
    const size_t count = data.size() / sizeof(T);
    if (count == 0) return;
    list.resize(list.size() + count);
    std::memcpy(&list[list.size() - count], data.data(), count * sizeof(T));
  }
}

}  // namespace hotloop::onnx::wire
