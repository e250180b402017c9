#include "sync/work.hpp"

#include <atomic>

namespace peerlane::sync {
namespace {

struct Chunks {
  os::ThreadPool& pool;
  SharedWork work;
  std::uint64_t first;
  std::uint64_t bytes;
  std::uint64_t chunk;
  std::function<void(layout::Range)> body;
  std::atomic<std::uint64_t> next = 0;
};

void take_turn(const std::shared_ptr<Chunks>& chunks) {
  do {
    const std::uint64_t from = chunks->next.fetch_add(chunks->chunk);
    if (from >= chunks->bytes || chunks->work->should_stop()) return;
    chunks->work->attempt([&] {
      const std::uint64_t bytes = std::min(chunks->chunk, chunks->bytes - from);
      chunks->body({chunks->first + from, bytes});
      if (!chunks->work->should_stop()) chunks->work->advance(bytes);
    });
  } while (chunks->next >= chunks->bytes || !chunks->pool.has_backlog());
  chunks->pool.submit([chunks] { take_turn(chunks); });
}

class Holding final : public Work {
 public:
  Holding(SharedWork work, std::shared_ptr<void> held) : work_(std::move(work)), held_(std::move(held)) {}

  bool should_stop() override { return work_->should_stop(); }
  void fail(os::Failure failure) override { work_->fail(std::move(failure)); }
  void remark(const route::Remark& remark) override { work_->remark(remark); }
  void advance(std::uint64_t bytes) override { work_->advance(bytes); }

 private:
  SharedWork work_;
  std::shared_ptr<void> held_;
};

}  // namespace

SharedWork holding(SharedWork work, std::shared_ptr<void> held) {
  return held ? std::make_shared<Holding>(std::move(work), std::move(held)) : work;
}

void spread(os::ThreadPool& pool, const SharedWork& work, layout::Range range, std::uint64_t wanted_chunk,
            std::function<void(layout::Range)> body) {
  const std::uint64_t bytes = range.bytes;
  const std::uint64_t chunk = layout::chunk_bytes(bytes, wanted_chunk, pool.max_threads());
  // NOLINTNEXTLINE(modernize-make-shared): older Clang cannot make an aggregate that way
  const std::shared_ptr<Chunks> chunks(new Chunks{pool, work, range.from, bytes, chunk, std::move(body)});
  for (int thread = 0; thread < pool.max_threads() && thread * chunk < bytes; ++thread) {
    pool.submit([chunks] { take_turn(chunks); });
  }
}

}  // namespace peerlane::sync
