#include "server/responses/store.h"

#include <algorithm>
#include <utility>

#include "server/chat/request.h"

namespace oriel {
namespace {

constexpr std::size_t kBookkeepingBytes = 256;

std::size_t stored_size(const StoredResponse& response) {
  return kBookkeepingBytes + response.json.size();
}

std::size_t stored_size(const StoredTurn& turn) {
  std::size_t bytes = kBookkeepingBytes;
  for (const Message& item : turn.input) bytes += size_of(item);
  for (const Message& item : turn.output) bytes += size_of(item);
  for (const std::string& item : turn.updates) bytes += sizeof(std::string) + item.size();
  return bytes;
}

// Left to their destructors, the turns of a long chain would free each other by recursion.
void free_turn(const StoredTurn* turn) {
  thread_local std::shared_ptr<const StoredTurn>* next = nullptr;
  std::shared_ptr<const StoredTurn> previous = std::move(turn->previous);
  delete turn;
  if (next != nullptr) {
    *next = std::move(previous);
    return;
  }
  next = &previous;
  while (previous) std::exchange(previous, nullptr).reset();
  next = nullptr;
}

}  // namespace

void ResponseStore::add(std::string id, std::string json, StoredTurn turn, int tenant) {
  const std::size_t size = stored_size(turn);
  const std::lock_guard lock(mutex_);
  Shelf& shelf = shelves_[tenant];
  std::shared_ptr<const StoredTurn> kept(new StoredTurn(std::move(turn)),
                                         [bytes = shelf.bytes, size](const StoredTurn* done) {
                                           *bytes -= size;
                                           free_turn(done);
                                         });
  shelf.order.push_back(std::make_shared<const StoredResponse>(
      StoredResponse{std::move(id), std::move(json), std::move(kept)}));
  *shelf.bytes += size + stored_size(*shelf.order.back());
  shelf.places.emplace(shelf.order.back()->id, std::prev(shelf.order.end()));

  const auto droppable = [](const auto& entry) {
    return entry.second.order.empty() ? 0 : entry.second.bytes->load();
  };
  while (total() > most_bytes_) {
    Shelf& fullest = std::ranges::max_element(shelves_, {}, droppable)->second;
    if (fullest.order.empty()) break;
    fullest.drop(fullest.order.begin());
  }
}

std::shared_ptr<const StoredResponse> ResponseStore::find(std::string_view id, int tenant) {
  const std::lock_guard lock(mutex_);
  Shelf& shelf = shelves_[tenant];
  const auto found = shelf.places.find(id);
  if (found == shelf.places.end()) return nullptr;
  shelf.order.splice(shelf.order.end(), shelf.order, found->second);
  return shelf.order.back();
}

bool ResponseStore::erase(std::string_view id, int tenant) {
  const std::lock_guard lock(mutex_);
  Shelf& shelf = shelves_[tenant];
  const auto found = shelf.places.find(id);
  if (found == shelf.places.end()) return false;
  shelf.drop(found->second);
  return true;
}

std::size_t ResponseStore::bytes() const {
  const std::lock_guard lock(mutex_);
  return total();
}

std::size_t ResponseStore::total() const {
  std::size_t sum = 0;
  for (const auto& [tenant, shelf] : shelves_) sum += *shelf.bytes;
  return sum;
}

void ResponseStore::Shelf::drop(Order::iterator place) {
  *bytes -= stored_size(**place);
  places.erase((*place)->id);
  order.erase(place);
}

}  // namespace oriel
