#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <memory>

namespace peerlane::sync {

/// One of a pool's numbers, for as long as it is held. False if there was none.
class LentIndex {
 public:
  using Bits = std::atomic<std::uint64_t>;
  static constexpr unsigned a_word = 64;

  LentIndex() = default;
  LentIndex(Bits& word, unsigned index) : word_(&word, {index}) {}

  explicit operator bool() const { return word_ != nullptr; }
  unsigned operator*() const { return word_.get_deleter().index; }

 private:
  struct GiveBack {
    unsigned index;
    void operator()(Bits* word) const { *word &= ~(std::uint64_t{1} << index % a_word); }
  };

  std::unique_ptr<Bits, GiveBack> word_{nullptr, {}};
};

/// Lends the numbers below `Count`, lowest first, without a lock.
template <unsigned Count>
class IndexPool {
 public:
  LentIndex lend() {
    for (unsigned first = 0; LentIndex::Bits & word : lent_) {
      for (std::uint64_t seen = word; ~seen != 0;) {
        const unsigned bit = std::countr_one(seen);
        if (word.compare_exchange_weak(seen, seen | std::uint64_t{1} << bit)) return {word, first + bit};
      }
      first += LentIndex::a_word;
    }
    return {};
  }

 private:
  static_assert(Count % LentIndex::a_word == 0);
  std::array<LentIndex::Bits, Count / LentIndex::a_word> lent_{};
};

}  // namespace peerlane::sync
