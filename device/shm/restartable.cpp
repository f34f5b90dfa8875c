#include "device/shm/restartable.h"

#include <sys/rseq.h>

#include <cstdint>

#include "device/core/guarded.h"

namespace uroce::device {

#ifdef UROCE_FAULT_TABLE

bool can_restart() { return __rseq_size != 0; }

// The kernel moves a thread that leaves the CPU between labels 1 and 2 to label 4. It does so on a
// fault too, which is why the fault table lists that label.
bool restartable_copy(void* to, const void* from, size_t length, const Le64* permit) {
  auto* area =
      reinterpret_cast<rseq*>(static_cast<char*>(__builtin_thread_pointer()) + __rseq_offset);
  // The last store ends the sequence. It is a whole word if that cannot straddle cache lines.
  const bool ends_in_word = length >= 8 && (reinterpret_cast<uintptr_t>(to) + length) % 8 == 0;
  size_t body = length - (ends_in_word ? 8 : 1);
  bool done = false;
#define UROCE_SEQUENCE(last_move)                                                          \
  asm volatile(                                                                            \
      ".pushsection .data.rel.ro, \"aw\"\n"                                                \
      ".balign 32\n"                                                                       \
      "3: .long 0, 0\n"                                                                    \
      ".quad 1f, 2f - 1f, 4f\n"                                                            \
      ".popsection\n"                                                                      \
      "leaq 3b(%%rip), %%rax\n"                                                            \
      "movq %%rax, %[section]\n"                                                           \
      "1: cmpq $0, (%[permit])\n"                                                          \
      "je 4f\n"                                                                            \
      "jrcxz 5f\n"                                                                         \
      "rep movsb\n"                                                                        \
      "5: " last_move                                                                      \
      "2: movb $1, %[done]\n"                                                              \
      "jmp 4f\n"                                                                           \
      ".long %c[signature]\n"                                                              \
      "4: movq $0, %[section]\n"                                                           \
      "6:\n" UROCE_FAULT_ENTRY("4b", "6b", "4b")                                           \
      : "+D"(to), "+S"(from), "+c"(body), [done] "+m"(done), [section] "=m"(area->rseq_cs) \
      : [permit] "r"(permit), [signature] "i"(RSEQ_SIG)                                    \
      : "rax", "memory", "cc")
  if (ends_in_word) {
    UROCE_SEQUENCE("movq (%%rsi), %%rax\n movq %%rax, (%%rdi)\n");
  } else {
    UROCE_SEQUENCE("movb (%%rsi), %%al\n movb %%al, (%%rdi)\n");
  }
#undef UROCE_SEQUENCE
  return done;
}

#else

bool can_restart() { return false; }

bool restartable_copy(void*, const void*, size_t, const Le64*) { return false; }

#endif

}  // namespace uroce::device
