#include "scheduler/admission/loads.h"

#include <algorithm>
#include <utility>

namespace oriel {

bool Loads::join(Sequence& sequence, const Stored& stored) {
  const auto same = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return !entry.waiting.empty() &&
           entry.load->stored().pages.front().key == stored.pages.front().key;
  });
  if (same == entries_.end()) return false;
  queue_->remove(sequence);
  sequence.state = Sequence::State::kLoading;
  same->waiting.insert(&sequence);
  return true;
}

void Loads::add(Sequence& sequence, std::unique_ptr<Load> load, std::int64_t blocks) {
  queue_->remove(sequence);
  sequence.state = Sequence::State::kLoading;
  entries_.push_back({&sequence, std::move(load), blocks, {&sequence}});
}

void Loads::start() {
  for (const Entry& entry : entries_) entry.load->start();
}

void Loads::take(std::span<const TierStack::EndedLoad> ended) {
  for (Entry& entry : entries_) {
    for (const TierStack::EndedLoad& transfer : ended) entry.load->take(transfer);
    if (entry.waiting.empty() || entry.load->state() == Load::State::kUnderWay) continue;
    if (entry.load->state() == Load::State::kArrived) {
      entry.load->commit(entry.owner->salt(), entry.owner->tokens());
    }
    release(entry);
  }
  std::erase_if(entries_,
                [](const Entry& entry) { return entry.load->state() == Load::State::kFailed; });
}

void Loads::release(Entry& entry) {
  for (Sequence* sequence : std::exchange(entry.waiting, {})) {
    queue_->put_back(*sequence, std::min(entry.load->stored().end, sequence->length() - 1));
  }
}

Load* Loads::arrived_for(const Sequence& sequence) const {
  const auto entry = std::ranges::find(entries_, &sequence, &Entry::owner);
  return entry == entries_.end() ? nullptr : entry->load.get();
}

void Loads::forget(Sequence& sequence) {
  for (Entry& entry : entries_) entry.waiting.erase(&sequence);
  give_up(sequence);
}

void Loads::give_up(const Sequence& owner) {
  for (Entry& entry : entries_) {
    if (entry.owner == &owner) release(entry);
  }
  std::erase_if(entries_, [&](const Entry& entry) { return entry.owner == &owner; });
}

bool Loads::give_up() {
  for (Entry& entry : entries_) release(entry);
  return !std::exchange(entries_, {}).empty();
}

void Loads::give_up_under(const std::string& salt_prefix) {
  const auto goes = [&](const Entry& entry) {
    return entry.owner->salt().starts_with(salt_prefix);
  };
  for (Entry& entry : entries_) {
    if (goes(entry)) release(entry);
  }
  std::erase_if(entries_, goes);
}

int Loads::waiting() const {
  std::size_t count = 0;
  for (const Entry& entry : entries_) count += entry.waiting.size();
  return static_cast<int>(count);
}

std::vector<const Load*> Loads::all() const {
  std::vector<const Load*> loads;
  loads.reserve(entries_.size());
  for (const Entry& entry : entries_) loads.push_back(entry.load.get());
  return loads;
}

std::vector<std::pair<Sequence*, std::int64_t>> Loads::holdings() const {
  std::vector<std::pair<Sequence*, std::int64_t>> holdings;
  holdings.reserve(entries_.size());
  for (const Entry& entry : entries_) holdings.emplace_back(entry.owner, entry.blocks);
  return holdings;
}

std::vector<const Sequence*> Loads::owners_under_way() const {
  std::vector<const Sequence*> owners;
  for (const Entry& entry : entries_) {
    if (!entry.waiting.empty()) owners.push_back(entry.owner);
  }
  return owners;
}

}  // namespace oriel
