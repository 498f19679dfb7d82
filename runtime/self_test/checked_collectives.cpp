#include "runtime/self_test/checks.h"

namespace oriel::self_test {
namespace {

class CheckedCollectives final : public Collectives {
 public:
  CheckedCollectives(Inspector& inspector, Collectives& collectives, RankTerms& terms, int rank)
      : inspector_(inspector), collectives_(collectives), terms_(terms), rank_(rank) {}

  void sum(Tensor values) override {
    inspector_.begin("sum across the GPUs", values, {"NCCL"});
    HostRows term = inspector_.copy(values);
    // No rank may replace its term while another still reads the last one.
    launch_together([&] { terms_[rank_] = std::move(term); });
    collectives_.sum(values);
    // Each partial sum may be rounded to the activation type, and the ranks may come in any order.
    inspector_.compare(values, [&](int row, int col) {
      Bounded sum;
      double sizes = 0;
      for (const std::optional<HostRows>& each : terms_) {
        sum.value += each->at(row, col);
        sizes += std::abs(each->at(row, col));
      }
      sum.error = static_cast<double>(terms_.size() - 1) * stored({sizes}, values.type).error;
      return sum;
    });
  }

  void order_sums(bool ordered) override { collectives_.order_sums(ordered); }
  void launch_together(const std::function<void()>& launch) override {
    collectives_.launch_together(launch);
  }
  [[nodiscard]] bool on_all_ranks(bool holds) override { return collectives_.on_all_ranks(holds); }
  void check_link() override { collectives_.check_link(); }
  void abort() override { collectives_.abort(); }

 private:
  Inspector& inspector_;
  Collectives& collectives_;
  RankTerms& terms_;
  int rank_;
};

}  // namespace

std::unique_ptr<Collectives> checked_collectives(Inspector& inspector, Collectives& collectives,
                                                 RankTerms& terms, int rank) {
  return std::make_unique<CheckedCollectives>(inspector, collectives, terms, rank);
}

}  // namespace oriel::self_test
