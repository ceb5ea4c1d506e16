// How the blocks of a cooperative launch pass each other a recurrence's state through L2. They post
// it on a board, which starts as zeros and has two halves that take turns. A word's lowest bit says
// which turn of its half it is from, so it needs no flag or fence.
#pragma once

#include "prelude.cuh"

inline unsigned turn_of(int iteration) { return 1 - iteration / 2 % 2; }

inline void post_word(unsigned* place, unsigned word, unsigned turn) {
  post(place, (word & ~1U) | turn);
}

/// Looks again and again at the `kLooks` packs that `place` gives, until all are of this turn.
template <int kLooks, class Place>
inline void await_words(unsigned (*words)[4], const unsigned* board, unsigned turn, Place place) {
  for (unsigned stale = 1; stale != 0;) {
#pragma unroll
    for (int look = 0; look < kLooks; ++look) peek(words[look], board + place(look));
    stale = 0;
#pragma unroll
    for (int at = 0; at < 4 * kLooks; ++at) {
      const unsigned word = words[at / 4][at % 4];
      stale |= (word ^ turn) & 1;
      if (word % 2 != turn) expect_change(board + place(at / 4) + at % 4, word);
    }
  }
}

/// Waits for those packs, and clears their lowest bits.
template <int kLooks, class Place>
inline void collect_words(unsigned (&words)[kLooks][4], const unsigned* board, unsigned turn,
                          Place place) {
  // Waiting on a large board as a whole would crowd L2, and delay the very words it waits for.
  if constexpr (kLooks > 2) await_words<1>(words, board, turn, place);
  await_words<kLooks>(words, board, turn, place);
#pragma unroll
  for (int at = 0; at < 4 * kLooks; ++at) words[at / 4][at % 4] &= ~1U;
}
