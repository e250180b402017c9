#include "transfer/planning/between_gpus.hpp"

#include "copier/copier.hpp"
#include "peerlane/error.hpp"

namespace peerlane::transfer {
namespace {

using route::Crossing;
using shares::View;

bool is_staged(const Crossing& crossing) { return crossing.route.kind == RouteKind::staged; }

/// An index list on a GPU can be read only there. Otherwise a peer's memory is best touched from the near
/// GPU, whose streams the caller has, and within a process writes are faster than reads.
int favourite_mover(const Router::Question& question, const View& near, const View& far) {
  for (const View* side : {&near, &far}) {
    for (const View* list : side->live_lists()) return list->device().index();
  }
  return far.is_far() ? question.near : question.src();
}

Router::Question question_about(const View& near, const View& far, bool is_get) {
  Router::Question question{.near = near.device().index(), .far = far.device().index(), .is_get = is_get};
  if (far.is_far()) {
    shares::FarRegion& region = far.far_region();
    question.far = region.visible_gpu().value_or(Router::unseen);
    question.far_uuid = region.uuid();
    question.far_is_in_use = question.far != Router::unseen && cuda::has_context(question.far);
  }
  question.favourite = favourite_mover(question, near, far);
  question.wants_either = !far.is_far() && !near.is_live() && !far.is_live();
  return question;
}

/// For memory of this process. False if a pool is closed to a mover, which is then noted in the question.
bool open_to_movers(const Crossing& crossing, Router::Question& question, const View& near, const View& far,
                    Lane lane) {
  const auto open = [&](memory::Grants& grants, const View& side, int owner, bool is_destination) {
    const int mover = crossing.mover_at(is_destination);
    if (grants.open_to(mover, side.segments(), owner)) return true;
    question.closed_pools.emplace(mover, owner);
    return false;
  };
  if (!open(near.region()->grants, near, question.near, question.is_get)) return false;
  if (lane == Lane::local) {
    memory::Grants& grants = far.is_far() ? far.far_region().grants : far.region()->grants;
    if (!open(grants, far, question.far, !question.is_get)) return false;
  }
  return !crossing.reversed || open_to_movers(*crossing.reversed, question, near, far, lane);
}

}  // namespace

BetweenGpus::BetweenGpus(Router& router, std::span<const Pair> pairs) : router_(router) {
  for (const Pair& pair : pairs) {
    if (pair.dst->device().is_cuda() && pair.src->device().is_cuda())
      bytes_ += pair.dst->selection().nbytes();
  }
}

BetweenGpus::Answer BetweenGpus::route(const View& near, const View& far, bool is_get, Lane lane) {
  Question question = question_about(near, far, is_get);
  Answer answer;
  try {
    answer.crossing = choose(question, far);
    while (!open_to_movers(*answer.crossing, question, near, far, lane))
      answer.crossing = choose(question, far);
  } catch (const Error& error) {
    answer.crossing = staged_because(question, error.what(), far);
  }
  if (!far.is_far()) return answer;

  if (is_staged(*answer.crossing) && !question.far_is_in_use) {
    answer.mapped.obstacle = {
        "the bytes cross the host, and only the owner has a CUDA context on the far GPU"};
    return answer;
  }
  answer.mapped = far.far_region().map(answer.crossing->mover_at(!is_get));
  if (!answer.mapped.mapping && !is_staged(*answer.crossing) && question.far_is_in_use) {
    // What another GPU cannot map, its own may.
    if (auto at_home = far.far_region().map(question.far); at_home.mapping)
      answer = {staged_because(question, answer.mapped.obstacle.cause, far), std::move(at_home)};
  }
  if (answer.mapped.mapping && is_staged(*answer.crossing)) copier::Copier::prepare(question.far);
  return answer;
}

BetweenGpus::SharedCrossing BetweenGpus::choose(const Question& question, const View& far) {
  SharedCrossing& known = chosen_[question];
  if (known) return known;
  SharedCrossing crossing = router_.choose(question, bytes_, far.is_far() ? far.share()->peer : nullptr);
  hold_peer_access(*crossing, question);
  return known = std::move(crossing);
}

BetweenGpus::SharedCrossing BetweenGpus::staged_because(Question question, std::string cause,
                                                        const View& far) {
  question.veto = std::move(cause);
  return choose(question, far);
}

void BetweenGpus::hold_peer_access(const Crossing& crossing, const Question& question) {
  const auto hold = [&](int mover, int owner) {
    if (mover != owner && (owner != question.far || question.far_is_in_use))
      holds_.push_back(memory::hold_peer_access(mover, owner));
  };
  hold(crossing.reader, question.src());
  hold(crossing.writer, question.dst());
  if (crossing.relay) {
    hold(crossing.reader, *crossing.relay);
    hold(crossing.writer, *crossing.relay);
  }
  if (crossing.reversed) hold_peer_access(*crossing.reversed, question);
}

}  // namespace peerlane::transfer
