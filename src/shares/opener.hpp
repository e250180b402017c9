#pragma once

#include "peers/roster.hpp"
#include "shares/view.hpp"
#include "sync/requests.hpp"

namespace peerlane::shares {

/// Opens peers' shares, and keeps what peers have said of the memory behind them.
class Opener {
 public:
  using Result = std::shared_ptr<const FarShare>;
  /// Takes either a result or a failure.
  using Then = std::function<void(Result, std::optional<os::Failure>)>;

  Opener(peers::Roster& roster, os::Reactor& reactor);

  Result open(const peers::SharedPeer& peer, const wire::Ticket& token, os::Deadline deadline);
  Result open(const peers::SharedPeer& peer, std::string_view name, os::Deadline deadline);

  /// Opens a share that the peer has granted to this connection, and does not block. `then` runs once, with
  /// no lock held: on the control thread, or at once if the peer is lost.
  void open_granted(const peers::SharedPeer& peer, std::uint64_t share, Then then);

  /// Gives back all that owners on other machines have leased, and takes no more. True once they have been
  /// told that nothing is touched; repeat it until then.
  bool end_tenancies();

 private:
  struct Question {
    Then then;
    wire::Bits128 expected_proof;
  };

  /// The control thread's alone.
  struct Knowledge {
    std::shared_ptr<const LeaseTable> leases;
    /// For the offer, and the region, that are described next.
    std::vector<wire::OfferPart> parts;
    bool ran_out_of_descriptors = false;

    /// A region that lacks one descriptor cannot be mapped, so those that came before are of no use either.
    void give_up_mapping();
    std::map<std::uint64_t, std::shared_ptr<Import>> offers;
    std::map<std::uint64_t, std::shared_ptr<FarRegion>> regions;
  };

  std::optional<Result> ask(const peers::SharedPeer& peer, wire::Open open,
                            const wire::Bits128& expected_proof, os::Deadline deadline);
  void pose(const peers::SharedPeer& peer, wire::Open open, Question question);
  void on_opened(const peers::SharedPeer& peer, wire::Opened opened);
  std::optional<Question> claim(const peers::Peer& peer, std::uint64_t request);
  void on_lease_table(const peers::Peer& peer, const wire::LeaseTable& table);
  void on_offer_part(const peers::Peer& peer, wire::OfferPart part);
  void on_offer(const peers::Peer& peer, wire::Offer offer);
  void on_region(const peers::Peer& peer, wire::Region region);
  void on_forget_region(const peers::Peer& peer, wire::ForgetRegion region);
  Result assemble(const peers::SharedPeer& peer, wire::Opened opened);
  std::shared_ptr<Tenancy> tenancy_of(const peers::SharedPeer& peer);
  void on_loss(const peers::Peer& peer);

  os::Reactor& reactor_;
  std::map<const peers::Peer*, Knowledge> known_;
  sync::Requests<Result> requests_;
  std::mutex mutex_;
  std::map<const peers::Peer*, std::map<std::uint64_t, Question>> questions_;
  std::uint64_t questions_asked_ = 0;
  std::map<const peers::Peer*, std::shared_ptr<Tenancy>> tenancies_;
  bool has_ended_tenancies_ = false;
};

}  // namespace peerlane::shares
