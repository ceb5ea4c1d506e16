// Copies large inputs into pinned memory on several threads, since one cannot keep up with the bus.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace hotloop::cuda {

/// The calling thread works too. It never waits for a helper to wake, and takes over the piece of
/// one that has lost its core, so a copy is hardly ever slower than it would be alone. Helpers
/// start when first needed, and sleep when calls stop coming.
class CopyTeam {
 public:
  /// `threads` counts the caller; 0 picks a number.
  explicit CopyTeam(int threads);
  CopyTeam(const CopyTeam&) = delete;
  CopyTeam& operator=(const CopyTeam&) = delete;
  ~CopyTeam();

  bool has_helpers() const { return threads_ > 1; }

  /// Is told each time that more of a copy's leading bytes are in place. It must not throw.
  using Progress = std::function<void(size_t)>;

  /// The copies of one call. A helper whose piece was taken over still writes the same bytes again
  /// when it gets to run, so both ends of each copy must stay as they are until the job is
  /// destroyed, which waits for that.
  class Job {
   public:
    explicit Job(CopyTeam& team) : team_(team) {}
    Job(const Job&) = delete;
    Job& operator=(const Job&) = delete;
    ~Job();

    /// `to` must be aligned to 64 bytes. `progress` runs on this thread, lastly with `bytes`.
    void copy(std::byte* to, const std::byte* from, size_t bytes, const Progress& progress = {});

   private:
    CopyTeam& team_;
    bool took_over_ = false;
  };

 private:
  static constexpr size_t kMostPieces = 512;

  enum class Piece : uint8_t { Open, Done, TakenOver };

  void begin(std::byte* to, const std::byte* from, size_t bytes);
  bool finish(const Progress& progress);
  void help();
  bool claim_a_piece();
  bool take_over(size_t piece);
  void copy_piece(size_t piece) const;

  size_t threads_;
  std::mutex mutex_;  ///< Held for a whole copy.

  // The current copy. The next cannot begin, so these cannot change, while a thread holds a piece
  // of it.
  std::byte* to_ = nullptr;
  const std::byte* from_ = nullptr;
  size_t bytes_ = 0;
  size_t piece_bytes_ = 0;
  size_t pieces_ = 0;

  alignas(64) std::atomic<int64_t> unclaimed_ = 0;
  alignas(64) std::array<std::atomic<Piece>, kMostPieces> states_{};
  alignas(64) std::atomic<int64_t> latecomers_ = 0;  ///< Helpers whose piece was taken over.
  alignas(64) std::atomic<uint32_t> copies_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::jthread> helpers_;
};

}  // namespace hotloop::cuda
