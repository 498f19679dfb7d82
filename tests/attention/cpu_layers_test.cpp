// The kernel checks that hold for any back end, on every instruction set at hand.
#include "attention/cpu/cpu_attention.h"
#include "tests/kernels/trial.h"
#include "tests/support/catch.h"

namespace oriel::cpu {
namespace {

void run_everywhere(const std::vector<checks::Check>& all) {
  for (const checks::Check& check : all) {
    for (const Isa isa : available_isas()) {
      CAPTURE(check.name, display_name(isa));
      const auto digest_with = [&](int threads) {
        Backend backend = open_backend(isa, threads);
        checks::Trial trial(backend);
        check.run(trial);
        CHECK(trial.failure() == "");
        return trial.digest();
      };
      CHECK(digest_with(1) == digest_with(5));
    }
  }
}

TEST_CASE("recurrent layers match their definition, with the same bits however they are run") {
  std::vector<checks::Check> all;
  checks::add_recurrence_checks(all, {.any = true});
  run_everywhere(all);
}

TEST_CASE("sinks, value norms, shared keys and mixed shapes match their definition") {
  std::vector<checks::Check> all;
  checks::add_attention_layer_checks(all);
  run_everywhere(all);
}

}  // namespace
}  // namespace oriel::cpu
