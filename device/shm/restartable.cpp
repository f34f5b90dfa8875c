#include "device/shm/restartable.h"

#include <sys/rseq.h>

#include <cstdint>

#include "device/core/guarded.h"

namespace uroce::device {

#ifdef __x86_64__

bool can_restart() { return __rseq_size != 0; }

namespace {

struct Copy {
  void* to;
  const void* from;
  size_t length;
  const Le64* permit;
  bool done;
};

// The kernel moves a thread that leaves the CPU between labels 1 and 2 to label 4.
void run(void* argument) {
  Copy& copy = *static_cast<Copy*>(argument);
  auto* area =
      reinterpret_cast<rseq*>(static_cast<char*>(__builtin_thread_pointer()) + __rseq_offset);
  void* to = copy.to;
  const void* from = copy.from;
  size_t count = copy.length - 1;
  asm volatile(
      ".pushsection .data.rel.ro, \"aw\"\n"
      ".balign 32\n"
      "3: .long 0, 0\n"
      ".quad 1f, 2f - 1f, 4f\n"
      ".popsection\n"
      "leaq 3b(%%rip), %%rax\n"
      "movq %%rax, %[section]\n"
      "1: cmpq $0, (%[permit])\n"
      "je 4f\n"
      // A string instruction starts slowly, so a few bytes go one by one.
      "cmpq $16, %%rcx\n"
      "jae 6f\n"
      "5: movb (%%rsi), %%al\n"
      "jrcxz 7f\n"
      "movb %%al, (%%rdi)\n"
      "incq %%rsi\n"
      "incq %%rdi\n"
      "decq %%rcx\n"
      "jmp 5b\n"
      "6: rep movsb\n"
      "movb (%%rsi), %%al\n"
      "7: movb %%al, (%%rdi)\n"
      "2: movb $1, %[done]\n"
      "jmp 4f\n"
      ".long %c[signature]\n"
      "4: movq $0, %[section]\n"
      : "+D"(to), "+S"(from), "+c"(count), [done] "+m"(copy.done), [section] "=m"(area->rseq_cs)
      : [permit] "r"(copy.permit), [signature] "i"(RSEQ_SIG)
      : "rax", "memory", "cc");
}

}  // namespace

bool restartable_copy(void* to, const void* from, size_t length, const Le64* permit) {
  Copy copy{to, from, length, permit, false};
  return guarded_call(run, &copy) && copy.done;
}

#else

bool can_restart() { return false; }

bool restartable_copy(void*, const void*, size_t, const Le64*) { return false; }

#endif

}  // namespace uroce::device
