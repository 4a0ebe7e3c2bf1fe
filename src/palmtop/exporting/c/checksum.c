/* XXH64, from its specification. */
#include "api.h"

static const uint64_t P1 = 0x9e3779b185ebca87, P2 = 0xc2b2ae3d27d4eb4f, P3 = 0x165667b19e3779f9,
                      P4 = 0x85ebca77c2b2ae63, P5 = 0x27d4eb2f165667c5;

enum { LANES = 4, STRIPE = 8 * LANES };
enum { PIECE = 2 << 20 }; /* a multiple of every page size */

static uint64_t rotated(uint64_t word, int bits) { return word << bits | word >> (64 - bits); }
static uint64_t mixed(uint64_t lane, uint64_t word) { return rotated(lane + word * P2, 31) * P1; }

static uint64_t hash_stripes(const char *data, size_t bytes, bool releases_pages) {
    uint64_t lanes[LANES] = {P1 + P2, P2, 0, -P1};
    for (size_t start = 0; start < bytes; start += PIECE) {
        size_t end = bytes - start < PIECE ? bytes : start + PIECE;
        for (const char *stripe = data + start; stripe < data + end; stripe += STRIPE)
            for (int i = 0; i < LANES; i++) lanes[i] = mixed(lanes[i], UNALIGNED(uint64_t, stripe, i));
        if (releases_pages) madvise((void *)(data + start), end - start, MADV_DONTNEED);
    }
    uint64_t sum = rotated(lanes[0], 1) + rotated(lanes[1], 7) + rotated(lanes[2], 12) + rotated(lanes[3], 18);
    for (int i = 0; i < LANES; i++) sum = (sum ^ mixed(0, lanes[i])) * P1 + P4;
    return sum;
}

uint64_t palmtop_checksum(const void *data, size_t bytes, bool releases_pages) {
    size_t striped = bytes - bytes % STRIPE;
    const uint8_t *next = (const uint8_t *)data + striped, *end = (const uint8_t *)data + bytes;
    uint64_t sum = bytes + (striped ? hash_stripes(data, striped, releases_pages) : P5);
    for (; end - next >= 8; next += 8) sum = rotated(sum ^ mixed(0, UNALIGNED(uint64_t, next, 0)), 27) * P1 + P4;
    for (; end - next >= 4; next += 4) sum = rotated(sum ^ UNALIGNED(uint32_t, next, 0) * P1, 23) * P2 + P3;
    for (; next < end; next++) sum = rotated(sum ^ *next * P5, 11) * P1;
    sum = (sum ^ sum >> 33) * P2;
    sum = (sum ^ sum >> 29) * P3;
    return sum ^ sum >> 32;
}
