#include "device/wire/page_lender.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "common/error.h"

namespace uroce::device {
namespace {

// Another core or a NIC read these pages last and will read them next. Stores that bypass the cache
// need not fetch each line back first.
void copy_past_cache(std::byte* to, std::span<const std::byte> from) {
  size_t done = 0;
#ifdef __SSE2__
  for (; done + 64 <= from.size(); done += 64) {
    const auto* line = reinterpret_cast<const __m128i*>(&from[done]);
#pragma GCC unroll 4
    for (int part = 0; part < 4; ++part) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + done) + part, _mm_loadu_si128(line + part));
    }
  }
  _mm_sfence();
#endif
  std::memcpy(to + done, from.data() + done, from.size() - done);
}

// Before Linux 6.5, a splice to a dual-stack socket ends the datagram after its first page.
bool kernel_takes_pages() {
  utsname system{};
  return uname(&system) == 0 && strverscmp(system.release, "6.5") >= 0;
}

}  // namespace

bool PageLender::send(int socket, const Route& route, std::span<const std::byte> bytes,
                      uint16_t segment, const std::shared_ptr<const Window>& window) {
  // The ACK of a packet that is sent twice does not say that both copies have arrived.
  if (broken_ || !window->is_steady() || (!pipe_writer_ && !open())) return false;
  std::byte* pages = pages_ + size_t{next_} * kLoanSize;
  settle();
  if (!reclaim(loans_[next_])) return false;
  copy_past_cache(pages, bytes);

  // Neither call goes through libc, whose wrappers are cancellation points.
  const auto size = static_cast<long>(bytes.size());
  const iovec range{pages, bytes.size()};
  Envelope envelope;
  mmsghdr opening{envelope.outgoing(route, {}, segment), 0};
  if (send_messages(socket, {&opening, 1}, MSG_MORE) != 1) return false;
  loans_[next_] = {window, window->setbacks(), window->delivered() + window->limit() + kLoanSize};
  next_ = (next_ + 1) % kLoans;
  // A signal interrupts them even though they never wait.
  broken_ = TEMP_FAILURE_RETRY(
                syscall(SYS_vmsplice, pipe_writer_.get(), &range, 1, SPLICE_F_NONBLOCK)) != size ||
            TEMP_FAILURE_RETRY(syscall(SYS_splice, pipe_reader_.get(), nullptr, socket, nullptr,
                                       size, SPLICE_F_NONBLOCK)) != size;
  if (broken_) uncork(socket);
  return !broken_;
}

bool PageLender::open() {
  broken_ = !kernel_takes_pages();
  if (broken_) return false;
  try {
    mapping_ = Mapping::anonymous(2 * kHugePage);
    mapping_.keep_from_children();
    void* start = mapping_.as();
    size_t room = mapping_.size();
    pages_ = static_cast<std::byte*>(std::align(kHugePage, kHugePage, start, room));
    madvise(pages_, kHugePage, MADV_HUGEPAGE);
    int ends[2];
    checked(pipe2(ends, O_CLOEXEC | O_NONBLOCK), "make a pipe");
    pipe_reader_.reset(ends[0]);
    pipe_writer_.reset(ends[1]);
    // Some container engines forbid it.
    checked(syscall(SYS_vmsplice, pipe_writer_.get(), nullptr, 0, 0), "lend pages");
  } catch (const Error&) {
    broken_ = true;
  }
  return !broken_;
}

// Ends the loans whose packets have arrived, before a later setback can cast doubt on them.
void PageLender::settle() {
  for (Loan& loan : loans_) {
    const Window* window = loan.window.get();
    if (window == nullptr || window->setbacks() != loan.setbacks) continue;
    if (window->delivered() >= loan.due) loan.window.reset();
  }
}

bool PageLender::reclaim(const Loan& loan) {
  if (!loan.window) return true;
  if (loan.window->setbacks() == loan.setbacks) return loan.window->in_flight() == 0;
  // Its packets may still lie in a queue, so the kernel keeps these pages and we get new ones.
  // All of them: to drop a part would split the huge page for good.
  loans_ = {};
  broken_ = madvise(pages_, kHugePage, MADV_DONTNEED) != 0;
  madvise(pages_, kHugePage, MADV_POPULATE_WRITE);  // only quicker than a fault on each page
  return !broken_;
}

}  // namespace uroce::device
