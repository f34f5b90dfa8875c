/* SPDX-License-Identifier: BSD-2-Clause */
/* Little-endian words, and bit fields within them. */
#ifndef INFINIBAND_UROCEDV_ENDIAN_H
#define INFINIBAND_UROCEDV_ENDIAN_H

#include <endian.h>
#include <linux/types.h>
#include <stdint.h>

#ifdef __cplusplus
/* sparse reads only C, so C++ gets types that no integer converts to or from. */
enum class urocedv_le32 : uint32_t {};
enum class urocedv_le64 : uint64_t {};
#define UROCEDV_FORCE(type, value) static_cast<type>(value)
#define UROCEDV_STATIC_ASSERT(condition) static_assert(condition, #condition)
#else
typedef __le32 urocedv_le32;
typedef __le64 urocedv_le64;
#ifdef __CHECKER__
#define UROCEDV_FORCE(type, value) ((__attribute__((force)) type)(value))
#else
#define UROCEDV_FORCE(type, value) ((type)(value))
#endif
#define UROCEDV_STATIC_ASSERT(condition) _Static_assert(condition, #condition)
#endif

#if __BYTE_ORDER == __LITTLE_ENDIAN
#define UROCEDV_SWAP_LE(bits, value) (value)
#define UROCEDV_SWAP_BE(bits, value) __builtin_bswap##bits(value)
#else
#define UROCEDV_SWAP_LE(bits, value) __builtin_bswap##bits(value)
#define UROCEDV_SWAP_BE(bits, value) (value)
#endif

static inline urocedv_le32 urocedv_to_le32(uint32_t value) {
  return UROCEDV_FORCE(urocedv_le32, UROCEDV_SWAP_LE(32, value));
}
static inline urocedv_le64 urocedv_to_le64(uint64_t value) {
  return UROCEDV_FORCE(urocedv_le64, UROCEDV_SWAP_LE(64, value));
}
static inline uint32_t urocedv_from_le32(urocedv_le32 word) {
  return UROCEDV_SWAP_LE(32, UROCEDV_FORCE(uint32_t, word));
}
static inline uint64_t urocedv_from_le64(urocedv_le64 word) {
  return UROCEDV_SWAP_LE(64, UROCEDV_FORCE(uint64_t, word));
}

/* Verbs holds immediate data as big-endian bytes; a descriptor holds the same number. */
static inline urocedv_le32 urocedv_imm_to_desc(__be32 imm_data) {
  return urocedv_to_le32(UROCEDV_SWAP_BE(32, UROCEDV_FORCE(uint32_t, imm_data)));
}
static inline __be32 urocedv_imm_from_desc(urocedv_le32 immediate) {
  return UROCEDV_FORCE(__be32, UROCEDV_SWAP_BE(32, urocedv_from_le32(immediate)));
}

/* For words that hand over ownership: doorbell records and a CQE's control word. */
#ifdef __CHECKER__
/* sparse has no atomics on its byte-order types. */
uint32_t urocedv_load_acquire(const urocedv_le32* word);
void urocedv_store_release(urocedv_le32* word, uint32_t value);
#else
static inline uint32_t urocedv_load_acquire(const urocedv_le32* word) {
  urocedv_le32 value;
  __atomic_load(word, &value, __ATOMIC_ACQUIRE);
  return urocedv_from_le32(value);
}
static inline void urocedv_store_release(urocedv_le32* word, uint32_t value) {
  urocedv_le32 stored = urocedv_to_le32(value);
  __atomic_store(word, &stored, __ATOMIC_RELEASE);
}
#endif

/*
 * Declares bits high..low of a 32-bit member of a struct, with three functions:
 *   OWNER_NAME(const struct OWNER*)  reads the field from a descriptor
 *   OWNER_NAME_of(word)              reads it from the member in host order
 *   OWNER_NAME_bits(value)           shifts a value into place, in host order
 */
#define UROCEDV_FIELD(owner, member, name, high, low)                \
  UROCEDV_STATIC_ASSERT((high) < 32 && (low) <= (high));             \
  static inline uint32_t owner##_##name##_of(uint32_t word) {        \
    return (word >> (low)) & (UINT32_MAX >> (31 - (high) + (low)));  \
  }                                                                  \
  static inline uint32_t owner##_##name##_bits(uint32_t value) {     \
    return (value & (UINT32_MAX >> (31 - (high) + (low)))) << (low); \
  }                                                                  \
  static inline uint32_t owner##_##name(const struct owner* desc) {  \
    return owner##_##name##_of(urocedv_from_le32(desc->member));     \
  }

#endif
