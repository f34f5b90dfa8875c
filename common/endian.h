// Integers stored in a fixed byte order, whatever the host's.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

namespace uroce {

template <typename T>
constexpr T byte_swap(T value) {
  if constexpr (sizeof(T) == 2) return __builtin_bswap16(value);
  if constexpr (sizeof(T) == 4) return __builtin_bswap32(value);
  if constexpr (sizeof(T) == 8) return __builtin_bswap64(value);
  return value;
}

// Converts to or from `Order`: the two directions are the same operation.
template <std::endian Order, typename T>
constexpr T reorder(T value) {
  return Order == std::endian::native ? value : byte_swap(value);
}

// A little-endian word for memory that another process reads. Aligned alike on every ABI.
template <typename T>
class alignas(sizeof(T)) Le {
 public:
  Le() = default;
  constexpr explicit Le(T value) : raw_(convert(value)) {}
  constexpr T get() const { return convert(raw_); }
  constexpr void set(T value) { raw_ = convert(value); }
  bool operator==(const Le&) const = default;

  T load(int order = __ATOMIC_ACQUIRE) const { return convert(__atomic_load_n(&raw_, order)); }
  void store(T value, int order = __ATOMIC_RELEASE) {
    __atomic_store_n(&raw_, convert(value), order);
  }
  T exchange(T value) {
    return convert(__atomic_exchange_n(&raw_, convert(value), __ATOMIC_SEQ_CST));
  }
  bool replace(T expected, T value) {
    T raw = convert(expected);
    return __atomic_compare_exchange_n(&raw_, &raw, convert(value), false, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
  }
  // Returns the old value.
  T set_bits(T bits) { return convert(__atomic_fetch_or(&raw_, convert(bits), __ATOMIC_SEQ_CST)); }

 private:
  static constexpr T convert(T value) { return reorder<std::endian::little>(value); }
  T raw_;
};

// A big-endian field of a packet, at any alignment.
template <typename T>
class Be {
 public:
  Be() = default;
  explicit Be(T value) { set(value); }
  T get() const {
    T raw;
    std::memcpy(&raw, bytes_, sizeof raw);
    return reorder<std::endian::big>(raw);
  }
  void set(T value) {
    const T raw = reorder<std::endian::big>(value);
    std::memcpy(bytes_, &raw, sizeof raw);
  }

 private:
  uint8_t bytes_[sizeof(T)];
};

using Le16 = Le<uint16_t>;
using Le32 = Le<uint32_t>;
using Le64 = Le<uint64_t>;
using Be16 = Be<uint16_t>;
using Be32 = Be<uint32_t>;
using Be64 = Be<uint64_t>;

}  // namespace uroce
