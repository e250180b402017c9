#include "bench/local_side.hpp"

#include "bench/channel.hpp"

namespace peerlane::cli {

LocalSide::Prepared::Prepared(const Assignment& assignment, const Options& options)
    : assignment(assignment),
      context(options),
      pool(context, assignment.workload, assignment.role, assignment.place),
      registered(pool.register_with(context)) {
  pool.fill(assignment.seed);
}

void LocalSide::prepare(const Assignment& assignment) {
  Options options = listening_on(listen_);
  options.threads = assignment.threads;
  options.encrypt = assignment.encrypt;
  if (assignment.lane) options.lanes = {{*assignment.lane}};
  prepared_.emplace(assignment, options);
}

std::string LocalSide::share(const BlockIds& blocks) {
  const ShareOptions options{.writable = true};
  if (registered().is_bundle()) return Bundle(registered()).share(options);
  const View whole = registered();
  if (blocks.empty()) return whole.share(options);
  const Assignment& assignment = prepared_->assignment;
  return assignment.workload.paging().select(whole, assignment.role, blocks).share(options);
}

SocketOffer LocalSide::serve_bare_sockets(const std::vector<std::string>& interfaces) {
  Prepared& prepared = prepared_.value();
  const Tensor buffer = random_buffer(prepared.context, prepared.assignment.workload.nbytes(), {});
  return prepared.sockets.emplace(interfaces, buffer).offer();
}

void LocalSide::keep_busy(bool busy) {
  Prepared& prepared = prepared_.value();
  if (prepared.busy_work) prepared.busy_work->finish();
  prepared.busy_work.reset();
  if (busy)
    prepared.busy_work.emplace(prepared.assignment.place.device, prepared.assignment.workload.nbytes());
}

}  // namespace peerlane::cli
