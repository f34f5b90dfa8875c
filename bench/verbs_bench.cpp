// Runs one of cases.h and prints its result.
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "bench/cases.h"

namespace {

using namespace uroce::bench;

#define CASE(name) \
  { #name, name }
constexpr std::pair<std::string_view, double (*)(uint32_t)> kCases[]{CASE(rate_classic),
                                                                     CASE(rate_inline),
                                                                     CASE(rate_gather),
                                                                     CASE(rate_immediate),
                                                                     CASE(datagrams),
                                                                     CASE(write_plain),
                                                                     CASE(read_plain),
                                                                     CASE(latency_by_poll),
                                                                     CASE(latency_by_epoll),
                                                                     CASE(write_timestamped),
                                                                     CASE(write_to_window),
                                                                     CASE(write_on_demand),
                                                                     CASE(write_to_device_memory),
                                                                     CASE(write_from_null_mr),
                                                                     CASE(write_moderated),
                                                                     CASE(write_atomically),
                                                                     CASE(flush_range),
                                                                     CASE(bind_and_invalidate),
                                                                     CASE(bind_and_send),
                                                                     CASE(rate_wr),
                                                                     CASE(rate_extended_cq),
                                                                     CASE(rate_direct),
                                                                     CASE(rate_over_qps),
                                                                     CASE(rate_over_unordered_qps),
                                                                     CASE(rate_with_mrs),
                                                                     CASE(rate_in_threads),
                                                                     CASE(rate_all_to_all),
                                                                     CASE(mapped_write_latency),
                                                                     CASE(mapped_read_latency),
                                                                     CASE(process_vm_write),
                                                                     CASE(register_mebibytes),
                                                                     CASE(empty_poll_with_qps),
                                                                     CASE(empty_poll_with_peers),
                                                                     CASE(write_call),
                                                                     CASE(qp_memory),
                                                                     CASE(idle_load)};
#undef CASE

}  // namespace

int main(int count, char** words) {
  for (const auto& [name, run] : kCases) {
    if (count != 3 || name != words[1]) continue;
    std::printf("%g\n", run(std::atoi(words[2])));
    return 0;
  }
  std::fputs("usage: verbs_bench CASE NUMBER; bench/cases.h lists them\n", stderr);
  return 2;
}
