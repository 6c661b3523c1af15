// SPDX-License-Identifier: GPL-2.0
#include "sources/io/qemu/heap.h"

namespace kvmpt::qemu {
namespace {

constexpr size_t longest_text = 512;

template <typename T>
std::vector<T> readable_part(const Heap::Read& read, u64 address, size_t size) {
    std::vector<T> items(size / sizeof(T));
    const std::span bytes(reinterpret_cast<u8*>(items.data()), size);
    for (size_t done = 0, part = 0; done < size; done += part) {
        part = std::min(size - done, page_size - (address + done) % page_size);
        if (read(address + done, bytes.subspan(done, part))) continue;
        items.resize(done / sizeof(T));
        break;
    }
    return items;
}

}  // namespace

std::vector<u64> Heap::words(u64 address, size_t size) const {
    return readable_part<u64>(read_, address, size);
}

std::string Heap::text(u64 address) const {
    const std::vector<char> letters = readable_part<char>(read_, address, longest_text);
    const auto end = std::ranges::find_if(letters, [](char one) { return one < ' ' || one > '~'; });
    return end == letters.end() || *end ? "" : std::string(letters.begin(), end);
}

}  // namespace kvmpt::qemu
