// A request's progress: its tokens so far, what it still has to score, and when it stops. It
// survives preemption, which takes only the lease.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kvcache/lease.h"
#include "scheduler/request.h"

namespace oriel {

class Sequence {
 public:
  // Prompt and output together never pass `max_length`.
  Sequence(RequestId id, Request request, Position max_length);

  [[nodiscard]] RequestId id() const { return id_; }
  [[nodiscard]] const std::string& salt() const { return request_.cache_salt; }
  [[nodiscard]] std::span<const Token> tokens() const { return tokens_; }
  [[nodiscard]] Position length() const { return static_cast<Position>(tokens_.size()); }
  [[nodiscard]] Position prompt_length() const { return prompt_length_; }
  [[nodiscard]] Position final_length() const { return final_length_; }

  // The tokens that may come from the cache. The last is always computed, for its logits, and so is
  // every position whose score is still wanted.
  [[nodiscard]] std::span<const Token> reusable_tokens() const;

  // Takes a lease on `match`, and asks it for resume points at the boundaries still to come.
  void take_lease(Cache& cache, const Match& match);

  // These need a lease.
  [[nodiscard]] int uncomputed() const { return length() - lease->computed(); }
  void describe(int size, Chunk& chunk) const;

  // Takes the results of `chunk`, and adds any event that they cause. Returns whether it has ended.
  bool accept(const Chunk& chunk, std::span<const ScoredToken> results, std::vector<Event>& events);
  [[nodiscard]] Event last_event(FinishReason reason, std::string error = {}) const;

  std::optional<Lease> lease;             // While it runs.
  std::optional<Position> cached_tokens;  // The hit at its first admission.
  bool in_flight = false;
  bool aborted = false;

  // Kept by WaitingQueue.
  std::int64_t arrival = 0;
  std::int64_t deadline = 0;
  Position expected_hit = 0;
  int times_followed = 0;

 private:
  [[nodiscard]] bool is_scoring() const { return scored_ < prompt_length_ - 1; }
  std::optional<FinishReason> append(Token token);

  RequestId id_;
  std::vector<Token> tokens_;
  Position prompt_length_;
  Position final_length_;
  Position scored_;  // Positions before this need no score, or have one.
  Request request_;
  std::vector<ScoredToken> prompt_scores_;
};

}  // namespace oriel
