// Shares a batch of jobs among threads.
#pragma once

#include <atomic>
#include <system_error>
#include <thread>
#include <vector>

namespace fest {

// `work` must not throw.
template <typename Job, typename Work>
auto map_in_threads(const std::vector<Job>& jobs, size_t threads, Work work) {
  constexpr size_t kJobsPerThread = 32;  // starting a thread costs about as much
  std::vector<decltype(work(jobs[0]))> results(jobs.size());
  std::atomic<size_t> next{0};
  const auto share = [&] {
    for (size_t i; (i = next++) < jobs.size();) results[i] = work(jobs[i]);
  };
  std::vector<std::thread> helpers;
  try {
    while (helpers.size() + 1 < std::min(threads, jobs.size() / kJobsPerThread)) helpers.emplace_back(share);
  } catch (const std::system_error&) {
    // The threads that did start share the work.
  }
  share();
  for (std::thread& helper : helpers) helper.join();
  return results;
}

}  // namespace fest
