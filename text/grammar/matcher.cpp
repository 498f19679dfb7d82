#include "text/grammar/matcher.h"

#include <algorithm>
#include <utility>

#include "text/grammar/mask_search.h"

namespace oriel::grammar {
namespace {

// After a mask that ran out of steps, so that the next ones do not.
constexpr std::size_t kThreadsAfterOverwork = 16;

// While there are so few, dead frames are dropped after every token, which numbers the live ones
// in a fixed order and so shows whether the token changed anything.
constexpr std::size_t kFewCallers = 32;

// Each thread can reach the end, so dropping some lets nothing invalid through. Only bare text that
// may end relies on other threads to go on, so it takes none of the `room`.
std::size_t threads_kept(const Network& network, std::span<const Thread> threads,
                         std::size_t room) {
  const auto fills_room = [&](const Thread& thread) {
    const Node& node = network.nodes[thread.node];
    const Lexeme* lexeme = node.kind == Node::Kind::kText ? &network.texts[node.a].lexeme : nullptr;
    const bool ended = lexeme != nullptr && !lexeme->quoted() && lexeme->may_end(thread.cursor);
    return !ended && room-- == 0;
  };
  return std::ranges::find_if(threads, fills_room) - threads.begin();
}

Stepper& this_threads_stepper() {
  thread_local Stepper stepper;
  return stepper;
}

bool same_call(const Caller& a, const Caller& b) {
  return a.next == b.next && a.frame == b.frame && a.counter == b.counter && a.sibling == b.sibling;
}

}  // namespace

Matcher::Matcher(const Network& network) : network_(&network) {
  Stepper& stepper = this_threads_stepper();
  Place place;
  stepper.start(stepper.begin(network, callers_), place);
  threads_.assign(stepper.threads_at(place).begin(), stepper.threads_at(place).end());
}

bool Matcher::take(Token token) {
  Stepper& stepper = this_threads_stepper();
  const Place root = stepper.begin(*network_, callers_);
  std::span<const Thread> threads = stepper.threads_at(stepper.take(root, threads_, token));
  if (threads.empty()) {
    callers_.resize(root.callers);
    return false;
  }
  threads = threads.first(
      threads_kept(*network_, threads, overworked_ ? kThreadsAfterOverwork : kMaxThreads));
  overworked_ = false;
  const auto before = std::exchange(threads_, std::vector<Thread>(threads.begin(), threads.end()));
  unmoved_ = threads_ == before;
  if (live_callers_ <= kFewCallers || callers_.size() > 2 * live_callers_) {
    const std::vector<Caller> old = std::exchange(callers_, live_frames());
    live_callers_ = callers_.size();
    unmoved_ = unmoved_ || (threads_ == before &&
                            std::equal(callers_.begin(), callers_.end(), old.begin(), same_call));
    if (live_callers_ > kMaxCallers) {
      // Every caller of a frame can reach the end too, so the first will do.
      for (Caller& caller : callers_) caller.sibling = kNoFrame;
      threads_.resize(threads_kept(*network_, threads_, kThreadsAfterOverwork));
      callers_ = live_frames();
      live_callers_ = callers_.size();
      unmoved_ = false;
    }
  }
  return true;
}

std::vector<Caller> Matcher::live_frames() {
  std::vector<int> moved(callers_.size(), kNoFrame);
  std::vector<Caller> live;
  const auto move = [&](int index) {
    if (index == kNoFrame) return kNoFrame;
    if (moved[index] == kNoFrame) {
      moved[index] = static_cast<int>(live.size());
      live.push_back(callers_[index]);
    }
    return moved[index];
  };
  for (Thread& thread : threads_) thread.frame = move(thread.frame);
  for (std::size_t done = 0; done < live.size();) {
    Caller caller = live[done];
    caller.frame = move(caller.frame);
    caller.sibling = move(caller.sibling);
    live[done++] = caller;
  }
  return live;
}

bool Matcher::whole() const {
  return std::ranges::any_of(threads_, [&](const Thread& thread) {
    return network_->nodes[thread.node].kind == Node::Kind::kEnd;
  });
}

void Matcher::allow_next(std::span<std::uint32_t> mask) {
  Stepper& stepper = this_threads_stepper();
  const Place root = stepper.begin(*network_, callers_);
  overworked_ = !MaskSearch(*network_, stepper, root, mask).run(threads_);
  callers_.resize(root.callers);
}

}  // namespace oriel::grammar
