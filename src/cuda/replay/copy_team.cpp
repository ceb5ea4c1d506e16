#include "cuda/replay/copy_team.hpp"

#include <emmintrin.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <optional>
#include <system_error>

#include "cpu/threads.hpp"

namespace hotloop::cuda {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMostThreads = 12;
constexpr size_t kLine = 64;
constexpr size_t kSmallestPiece = 32 << 10;

/// With less to do, a thread gains a call little, and each busy core adds to the latency's tail.
constexpr size_t kBytesAThread = 128 << 10;

/// A helper that is this slow has most likely lost its core.
constexpr size_t kLeastBytesANanosecond = 3;

/// Waking a thread takes longer than a small copy, so helpers stay awake this long after one.
constexpr std::chrono::milliseconds kWakefulness{2};

/// Writes around the cache: the device reads memory faster than it reads lines that a core holds,
/// and the target need not be fetched first.
void stream_bytes(std::byte* to, const std::byte* from, size_t bytes) {
  const size_t whole = bytes / kLine * kLine;
  for (size_t at = 0; at < whole; at += kLine) {
    const auto* source = reinterpret_cast<const __m128i_u*>(from + at);
    auto* target = reinterpret_cast<__m128i*>(to + at);
    const __m128i first = _mm_loadu_si128(source);
    const __m128i second = _mm_loadu_si128(source + 1);
    const __m128i third = _mm_loadu_si128(source + 2);
    const __m128i fourth = _mm_loadu_si128(source + 3);
    _mm_stream_si128(target, first);
    _mm_stream_si128(target + 1, second);
    _mm_stream_si128(target + 2, third);
    _mm_stream_si128(target + 3, fourth);
  }
  std::memcpy(to + whole, from + whole, bytes - whole);
  _mm_sfence();
}

}  // namespace

CopyTeam::CopyTeam(int threads)
    : threads_(
          std::min(threads > 0 ? static_cast<size_t>(threads) : (cpu::usable_cores() * 3 + 3) / 4,
                   kMostThreads)) {}

CopyTeam::~CopyTeam() {
  stopping_ = true;
  ++copies_;
  copies_.notify_all();
}

void CopyTeam::copy_piece(size_t piece) const {
  const size_t at = piece * piece_bytes_;
  stream_bytes(to_ + at, from_ + at, std::min(piece_bytes_, bytes_ - at));
}

/// Copies it too. False if none is left.
bool CopyTeam::claim_a_piece() {
  if (unclaimed_.load(std::memory_order_relaxed) <= 0) return false;
  const int64_t left = unclaimed_.fetch_sub(1, std::memory_order_acquire);
  if (left <= 0) return false;
  const size_t piece = pieces_ - static_cast<size_t>(left);
  copy_piece(piece);
  if (states_[piece].exchange(Piece::Done) == Piece::TakenOver) --latecomers_;
  return true;
}

/// False if its helper has just finished it.
bool CopyTeam::take_over(size_t piece) {
  if (states_[piece].exchange(Piece::TakenOver) == Piece::Done) return false;
  ++latecomers_;
  copy_piece(piece);
  return true;
}

void CopyTeam::help() {
  for (uint32_t seen = copies_; !stopping_; seen = copies_) {
    while (claim_a_piece()) {
    }
    const auto bedtime = Clock::now() + kWakefulness;
    while (copies_ == seen && Clock::now() < bedtime) {
      for (int spin = 0; spin < 4; ++spin) _mm_pause();
    }
    if (copies_ == seen) {
      copies_.wait(seen);
      copies_.notify_all();  // The caller woke only one, to get on with its own share.
    }
  }
}

void CopyTeam::begin(std::byte* to, const std::byte* from, size_t bytes) {
  const size_t wanted = std::min(threads_, bytes / kBytesAThread + 1);
  try {
    while (helpers_.size() + 1 < wanted) helpers_.emplace_back([this] { help(); });
  } catch (const std::system_error&) {
    // The system has no more threads to give, and those that there are copy every piece.
  }

  to_ = to;
  from_ = from;
  bytes_ = bytes;
  piece_bytes_ = (bytes / (kMostPieces * kSmallestPiece) + 1) * kSmallestPiece;
  pieces_ = (bytes + piece_bytes_ - 1) / piece_bytes_;
  for (size_t piece = 0; piece < pieces_; ++piece) {
    states_[piece].store(Piece::Open, std::memory_order_relaxed);
  }
  unclaimed_.store(static_cast<int64_t>(pieces_), std::memory_order_release);
  ++copies_;
  copies_.notify_one();
}

/// Says whether it took over any piece.
bool CopyTeam::finish(const Progress& progress) {
  const std::chrono::nanoseconds patience(piece_bytes_ / kLeastBytesANanosecond);
  std::optional<Clock::time_point> deadline;
  bool took_over = false;
  for (size_t ready = 0; ready < pieces_;) {
    if (!claim_a_piece()) {
      if (!deadline) deadline = Clock::now() + patience;
      if (Clock::now() > *deadline) took_over |= take_over(ready);
    }
    const size_t before = ready;
    while (ready < pieces_ && states_[ready] != Piece::Open) ++ready;
    if (ready > before && progress) progress(std::min(ready * piece_bytes_, bytes_));
  }
  return took_over;
}

CopyTeam::Job::~Job() {
  while (took_over_ && team_.latecomers_ != 0) std::this_thread::yield();
}

void CopyTeam::Job::copy(std::byte* to, const std::byte* from, size_t bytes,
                         const Progress& progress) {
  std::unique_lock lock(team_.mutex_, std::defer_lock);
  if (bytes < kBytesAThread) {
    std::memcpy(to, from, bytes);
  } else if (team_.has_helpers() && lock.try_lock() && team_.latecomers_ == 0) {
    team_.begin(to, from, bytes);
    took_over_ |= team_.finish(progress);
    return;
  } else {
    stream_bytes(to, from, bytes);
  }
  if (progress) progress(bytes);
}

}  // namespace hotloop::cuda
