// Lets the Python tests use the tokenizer of the folder that is its one argument.
//
// A request is a line "VERB FLAG SIZE" and then SIZE bytes; a reply is a line "SIZE MICROSECONDS"
// and then SIZE bytes. The first reply comes unasked, once the tokenizer is loaded, and holds its
// size. Token ids travel as 32-bit integers.
//
//   encode   text to ids; FLAG adds special tokens
//   literal  the same, but a special token's spelling stays text
//   decode   ids to text; FLAG skips special tokens

#include <chrono>
#include <cstddef>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include "config/error.h"
#include "text/tokenizer.h"

namespace {

using Clock = std::chrono::steady_clock;

template <typename Item>
void reply(std::span<const Item> items, Clock::time_point start) {
  const auto taken = std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - start);
  std::cout << items.size_bytes() << ' ' << taken.count() << '\n';
  std::cout.write(reinterpret_cast<const char*>(items.data()), items.size_bytes()).flush();
}

template <typename Item>
std::vector<Item> receive(std::size_t bytes) {
  std::vector<Item> items(bytes / sizeof(Item));
  std::cin.ignore().read(reinterpret_cast<char*>(items.data()), items.size() * sizeof(Item));
  return items;
}

void serve(const char* folder) {
  auto start = Clock::now();
  const oriel::Tokenizer tokenizer = oriel::Tokenizer::load(folder);
  reply<char>(std::to_string(tokenizer.size()), start);

  std::string verb;
  bool flag = false;
  for (std::size_t size = 0; std::cin >> verb >> flag >> size;) {
    if (verb == "decode") {
      const auto tokens = receive<oriel::Token>(size);
      start = Clock::now();
      reply<char>(tokenizer.decode(tokens, flag), start);
    } else {
      const auto text = receive<char>(size);
      start = Clock::now();
      reply<oriel::Token>(tokenizer.encode({text.data(), size}, {flag, verb == "encode"}), start);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: tokenizer_probe FOLDER\n";
    return 2;
  }
  std::ios::sync_with_stdio(false);
  try {
    serve(argv[1]);
  } catch (const oriel::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
