#include "device/wire/page_lender.h"

#include <sys/mman.h>
#include <sys/sendfile.h>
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

// Before Linux 6.5, sendfile to a dual-stack socket ends the datagram after its first page.
bool kernel_takes_pages() {
  utsname system{};
  return uname(&system) == 0 && strverscmp(system.release, "6.5") >= 0;
}

}  // namespace

bool PageLender::send(int socket, const Route& route, std::span<const std::byte> bytes,
                      uint16_t segment, const std::shared_ptr<const Window>& window) {
  // The ACK of a packet that is sent twice does not say that both copies have arrived.
  if (broken_ || !window->is_steady() || (!file_ && !open())) return false;
  off64_t offset = off64_t{next_} * kLoanSize;
  std::byte* pages = pages_.as() + offset;
  settle();
  if (!reclaim(loans_[next_], pages)) return false;
  copy_past_cache(pages, bytes);

  Envelope envelope;
  mmsghdr opening{envelope.outgoing(route, {}, segment), 0};
  if (send_messages(socket, {&opening, 1}, MSG_MORE) != 1) return false;
  loans_[next_] = {window, window->setbacks(), window->delivered() + window->limit() + kLoanSize};
  next_ = (next_ + 1) % kLoans;
  const auto size = static_cast<ssize_t>(bytes.size());
  // A signal interrupts it even though it never waits.
  broken_ = TEMP_FAILURE_RETRY(sendfile64(socket, file_.get(), &offset, size)) != size;
  if (broken_) uncork(socket);
  return !broken_;
}

bool PageLender::open() {
  broken_ = !kernel_takes_pages();
  if (broken_) return false;
  try {
    Fd file = make_shared_file("uroce-wire", uint64_t{kLoans} * kLoanSize);
    pages_ = Mapping::shared(file.get(), size_t{kLoans} * kLoanSize);
    file_ = std::move(file);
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

bool PageLender::reclaim(Loan& loan, std::byte* pages) {
  if (!loan.window) return true;
  if (loan.window->setbacks() == loan.setbacks) return loan.window->in_flight() == 0;
  // Its packets may still lie in a queue, so the kernel keeps these pages and we get new ones.
  loan.window.reset();
  broken_ = madvise(pages, kLoanSize, MADV_REMOVE) != 0;
  madvise(pages, kLoanSize, MADV_POPULATE_WRITE);  // only quicker than a fault on each page
  return !broken_;
}

}  // namespace uroce::device
