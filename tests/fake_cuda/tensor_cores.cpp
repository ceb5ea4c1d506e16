// mma.sync and wgmma, with the fragment layouts of the PTX manual.
#include <bit>
#include <cmath>
#include <cstring>

#include "ir/scalar_functions.hpp"
#include "machine.hpp"

namespace simulator {
namespace {

bool has_integer_sums(Operand type) {
  return type == Operand::SignedByte || type == Operand::UnsignedByte;
}

Operand right_of(Operand type) { return has_integer_sums(type) ? Operand::SignedByte : type; }

float byte_value(Operand type, unsigned byte) {
  if (type == Operand::UnsignedByte) return static_cast<float>(byte);
  if (type == Operand::SignedByte) return static_cast<int8_t>(byte);
  // A float8's bits are those of a half that is 256 times smaller, but for its NaN.
  const auto bits = static_cast<unsigned short>((byte & 0x80) << 8 | (byte & 0x7f) << 7);
  return (byte & 0x7f) == 0x7f ? NAN : 256 * hotloop::scalar::widen(hotloop::scalar::Half{bits});
}

/// The 32 bytes of depth that one instruction takes from a row of an operand, as floats.
struct Row {
  std::array<float, 32> values{};

  /// Tensor cores ignore the low bits of a float32.
  void set_word(Operand type, size_t position, unsigned word) {
    if (type == Operand::TF32) {
      values[position] = std::bit_cast<float>(word & ~0x1fffU);
      return;
    }
    if (type != Operand::Half && type != Operand::BFloat) {
      for (size_t at = 0; at < 4; ++at)
        values[position + 8 * at] = byte_value(type, word >> 8 * at & 0xff);
      return;
    }
    for (const size_t half : {0, 1}) {
      const auto bits = static_cast<unsigned short>(word >> 16 * half);
      values[position + 8 * half] = type == Operand::Half
                                        ? hotloop::scalar::widen(hotloop::scalar::Half{bits})
                                        : hotloop::scalar::widen(hotloop::scalar::BFloat{bits});
    }
  }
};

/// Adds the rows' product to sum `index`, or without `keep` puts it there. For bytes it is exact.
void add_dot(Operand type, void* sums, size_t index, const Row& a, const Row& b, bool keep = true) {
  const size_t count = type == Operand::TF32 ? 8 : type <= Operand::BFloat ? 16 : 32;
  std::array<float, 4> parts{};
  for (size_t at = 0; at < count; at += 4) {
    for (size_t lane = 0; lane < 4; ++lane)
      parts[lane] += a.values[at + lane] * b.values[at + lane];
  }
  const float dot = (parts[0] + parts[1]) + (parts[2] + parts[3]);
  if (has_integer_sums(type)) {
    unsigned& sum = static_cast<unsigned*>(sums)[index];
    sum = (keep ? sum : 0) + static_cast<int>(dot);
  } else {
    float& sum = static_cast<float*>(sums)[index];
    sum = (keep ? sum : 0) + dot;
  }
}

void multiply_fragments(Operand type, Warp& warp) {
  std::array<Row, 16> a;
  std::array<Row, 8> b;
  for (size_t lane = 0; lane < kWarpSize; ++lane) {
    const Warp::Fragments& held = warp.fragments[lane];
    for (size_t at = 0; at < 4; ++at)
      a[lane / 4 + at % 2 * 8].set_word(type, lane % 4 + at / 2 * 4, held.a[at]);
    for (size_t at = 0; at < 2; ++at)
      b[lane / 4].set_word(right_of(type), lane % 4 + at * 4, held.b[at]);
  }
  for (size_t lane = 0; lane < kWarpSize; ++lane) {
    for (size_t at = 0; at < 4; ++at) {
      add_dot(type, warp.fragments[lane].sums, at, a[lane / 4 + at / 2 * 8],
              b[lane % 4 * 2 + at % 2]);
    }
    warp.fragments[lane] = {};
  }
}

/// Reads a swizzled tile through its matrix descriptor. The swizzle follows the address, so a
/// descriptor may start at any row.
template <class T>
T read_tile(uint64_t descriptor, unsigned row, unsigned byte) {
  const unsigned start = (descriptor & 0x3fff) << 4;
  const unsigned group_stride = (descriptor >> 32 & 0x3fff) << 4;
  const char* origin = shared_memory() - shared_address(shared_memory());
  const unsigned row_bytes = 256 >> (descriptor >> 62);
  const unsigned address = start + row / 8 * group_stride + row % 8 * row_bytes + byte;
  const char* place = origin + (address ^ (address >> 7 & (row_bytes / 16 - 1)) << 4);
  check_shared(place, sizeof(T), sizeof(T));
  T value{};
  std::memcpy(&value, place, sizeof(T));
  return value;
}

Row row_of(Operand type, const std::array<unsigned, 8>& words) {
  Row result;
  for (size_t at = 0; at < words.size(); ++at) result.set_word(type, at, words[at]);
  return result;
}

Row row_of(Operand type, uint64_t descriptor, unsigned row) {
  using Chunk = std::array<unsigned, 4>;
  const std::array chunks{read_tile<Chunk>(descriptor, row, 0),
                          read_tile<Chunk>(descriptor, row, 16)};
  return row_of(type, std::bit_cast<std::array<unsigned, 8>>(chunks));
}

Row column_of(Operand type, uint64_t descriptor, unsigned column) {
  std::array<uint16_t, 16> halves{};
  for (unsigned row = 0; row < halves.size(); ++row)
    halves[row] = read_tile<uint16_t>(descriptor, row, 2 * column);
  return row_of(type, std::bit_cast<std::array<unsigned, 8>>(halves));
}

/// Works out the current thread's share.
void finish(const Product& product) {
  const unsigned lane = current->index % kWarpSize;
  const unsigned row = current->index % kWarpgroupSize / kWarpSize * 16 + lane / 4;
  const auto own_row = [&](unsigned half) {
    return product.held ? row_of(product.type, (*product.held)[half])
                        : row_of(product.type, product.a, row + 8 * half);
  };
  const std::array a{own_row(0), own_row(1)};
  for (int pair = 0; pair < product.count / 2; ++pair) {
    const unsigned column = pair / 2 * 8 + lane % 4 * 2 + pair % 2;
    const Row b = product.held ? column_of(product.type, product.b, column)
                               : row_of(right_of(product.type), product.b, column);
    for (int half = 0; half < 2; ++half) {
      add_dot(product.type, product.sums, pair / 2 * 4 + half * 2 + pair % 2, a[half], b,
              product.keep);
    }
  }
}

Meeting& warpgroup() { return current->block->warpgroups[current->index / kWarpgroupSize]; }

void start(const Product& product) {
  require(current->has_fenced, "wgmma needs begin_products() first");
  require(warpgroup().members == kWarpgroupSize, "wgmma needs a whole warpgroup");
  require(product.b >> 62 != 0 && (product.held || product.a >> 62 != 0),
          "only swizzled tiles are simulated");
  current->products.add(product);
}

}  // namespace

void load_matrices(unsigned* words, const void* line, bool transposed) {
  check_shared(line, 16, 16);
  Warp& warp = current->warp();
  const size_t lane = current->index % kWarpSize;
  const auto& offers = warp.offers[warp.meeting.round % 2];
  const int round = warp.meeting.round;
  shuffle(static_cast<unsigned>(static_cast<const char*>(line) - shared_memory()), 0);
  const auto half_at = [&](size_t matrix, size_t row, size_t column) {
    if (transposed) std::swap(row, column);
    const Warp::Offer& offer = offers[matrix * 8 + row];
    require(offer.round == round, "ldmatrix needs all 32 lanes");
    uint16_t half = 0;
    std::memcpy(&half, shared_memory() + offer.word + 2 * column, sizeof(half));
    return unsigned{half};
  };
  for (size_t matrix = 0; matrix < 4; ++matrix) {
    words[matrix] =
        half_at(matrix, lane / 4, lane % 4 * 2) | half_at(matrix, lane / 4, lane % 4 * 2 + 1) << 16;
  }
}

void mma(Operand type, void* sums, const unsigned* a, const unsigned* b) {
  const int first = type == Operand::Float8                            ? 89
                    : type == Operand::TF32 || type == Operand::BFloat ? 80
                                                                       : 75;
  require(cluster.grid->architecture >= first, "this mma.sync needs sm_{}", first);
  Warp& warp = current->warp();
  warp.fragments[current->index % kWarpSize] = {sums, a, b};
  if (warp.meeting.arrived + 1 == kWarpSize) multiply_fragments(type, warp);
  meet(warp.meeting, "mma.sync");
  require(warp.fragments[current->index % kWarpSize].sums == nullptr,
          "mma.sync needs all 32 lanes");
}

void begin_products() {
  require_hopper();
  current->has_fenced = true;
}

void wgmma(Operand type, void* sums, int count, unsigned long long a, unsigned long long b,
           bool keep) {
  start({type, sums, count, a, b, keep});
}

void wgmma_held(Operand type, void* sums, int count, const unsigned* a, unsigned long long b) {
  require(count * 4U == 256U >> (b >> 62), "only transposed tiles of one swizzle are simulated");
  std::array<std::array<unsigned, 8>, 2> rows{};
  const auto first = static_cast<int>(current->index % kWarpSize / 4 * 4);
  for (int at = 0; at < 4; ++at) {
    for (int member = 0; member < 4; ++member)
      rows[at % 2][at / 2 * 4 + member] = shuffle(a[at], first + member);
  }
  start({type, sums, count, 0, b, true, rows});
}

void commit_products() { current->products.commit(); }

void await_products(int pending) {
  meet(warpgroup(), "await_products");
  current->products.await(pending, finish);
  meet(warpgroup(), "await_products");
  if (pending == 0) current->has_fenced = false;
}

}  // namespace simulator
