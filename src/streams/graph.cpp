#include "streams/graph.hpp"

#include <memory>

#include "cuda/gpu.hpp"

namespace peerlane::streams {
namespace {

using cuda::check;
using cuda::driver;

void run_and_delete(void* task) { os::run_logged(*std::unique_ptr<os::Task>(static_cast<os::Task*>(task))); }

}  // namespace

void when_graph_is_gone(const cuda::CallerStream& stream, os::Task task) {
  constexpr unsigned no_destructor_sync = 1;
  constexpr const char* doing = "tying memory to a CUDA graph";
  const cuda::OnGpu on_gpu(stream.gpu);
  auto owned = std::make_unique<os::Task>(std::move(task));
  cuda::UserObjectHandle object = nullptr;
  check(driver().cuUserObjectCreate(&object, owned.get(), run_and_delete, 1, no_destructor_sync), doing);
  std::ignore = owned.release();
  const cuda::Result retained = driver().cuGraphRetainUserObject(stream.capture, object, 1, 0);
  driver().cuUserObjectRelease(object, 1);
  check(retained, doing);
}

}  // namespace peerlane::streams
