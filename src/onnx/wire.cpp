#include "onnx/wire.hpp"

namespace hotloop::onnx::wire {
namespace {

constexpr uint64_t kGroupStart = 3;
constexpr uint64_t kGroupEnd = 4;

/// protozero refuses these numbers. No schema may use them, so they are unknown fields.
bool is_reserved(uint64_t field) { return field >= 19000 && field <= 19999; }

void skip_bytes(const char*& at, const char* end, uint64_t count) {
  if (count > static_cast<uint64_t>(end - at)) throw protozero::end_of_buffer_exception();
  at += count;
}

void skip_value(const char*& at, const char* end, pbf_wire_type type) {
  switch (type) {
    case pbf_wire_type::varint: return protozero::skip_varint(&at, end);
    case pbf_wire_type::fixed64: return skip_bytes(at, end, sizeof(uint64_t));
    case pbf_wire_type::fixed32: return skip_bytes(at, end, sizeof(uint32_t));
    case pbf_wire_type::length_delimited:
      return skip_bytes(at, end, protozero::decode_varint(&at, end));
    default: throw protozero::unknown_pbf_wire_type_exception();
  }
}

/// `bytes` from the first field on that protozero can read.
protozero::data_view from_plain_field(protozero::data_view bytes) {
  const char* at = bytes.data();
  const char* const end = at + bytes.size();
  std::vector<uint64_t> open_groups;
  while (at != end || !open_groups.empty()) {
    const char* const start = at;
    const uint64_t key = protozero::decode_varint(&at, end);
    const uint64_t field = key >> 3;
    const uint64_t type = key & 7;
    if (type == kGroupStart) {
      open_groups.push_back(field);
    } else if (type == kGroupEnd) {
      if (open_groups.empty() || open_groups.back() != field) {
        throw protozero::invalid_tag_exception();
      }
      open_groups.pop_back();
    } else if (open_groups.empty() && !is_reserved(field)) {
      return {start, static_cast<size_t>(end - start)};
    } else {
      skip_value(at, end, static_cast<pbf_wire_type>(type));
    }
  }
  return {};
}

}  // namespace

bool Message::next() {
  protozero::data_view rest = from_plain_field(data());
  while (rest.empty() && pieces_read_ < later_.size()) {
    rest = from_plain_field(later_[pieces_read_++]);
  }
  pbf_reader& reader = *this;
  reader = pbf_reader(rest);
  return reader.next();
}

bool Message::next(uint32_t field) {
  for (; next(); skip()) {
    if (tag_and_type() == delimited(field)) return true;
  }
  return false;
}

std::optional<Message> merged(Message owner, uint32_t field) {
  if (!owner.next(field)) return std::nullopt;
  Message whole = owner.get_message();
  while (owner.next(field)) whole.merge(owner.get_message());
  return whole;
}

}  // namespace hotloop::onnx::wire
