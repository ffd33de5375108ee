/* The box's side of the link, for libFuzzer. An input is pairs of an event and its argument.
 * An answer must count exactly when it is sound and meets a fresh challenge that is still open. */
#include <assert.h>
#include <string.h>

#include "link.h"

static struct link box;
static uint32_t now;
static uint8_t line[ANSWER_SIZE];
static struct {
    uint32_t response, issued;
} asked[4096];
static unsigned made, first_open;
static bool may_run;
static uint32_t alive_at;

/* By another method than the firmware's. */
static uint16_t crc(const uint8_t *bytes, unsigned size)
{
    uint16_t sum = 0xFFFF;
    while (size--) {
        uint8_t x = (uint8_t)(sum >> 8 ^ *bytes++);
        x ^= x >> 4;
        sum = (uint16_t)(sum << 8 ^ x << 12 ^ x << 5 ^ x);
    }
    return sum;
}

static uint32_t word(const uint8_t *at)
{
    return (uint32_t)at[0] << 24 | (uint32_t)at[1] << 16 | (uint32_t)at[2] << 8 | at[3];
}

static void hear(uint8_t byte)
{
    memmove(line, line + 1, ANSWER_SIZE - 1);
    line[ANSWER_SIZE - 1] = byte;
    bool counts = false;
    if (line[0] == 'H' && line[1] == 'A' && crc(line, 11) == (line[11] << 8 | line[12])) {
        for (unsigned i = first_open; i < made && !counts; i++) {
            if (asked[i].response == word(line + 3) && now - asked[i].issued < SILENCE_MS) {
                counts = true;
                first_open = i + 1;
                may_run = line[2] == 0xA5;
                alive_at = asked[i].issued;
            }
        }
    }
    assert(link_receive(&box, byte, now) == counts);
    assert(!counts || box.echo == word(line + 7));
}

static void report(uint8_t flags)
{
    const struct machine machine = {.active = flags};
    uint8_t frame[REPORT_SIZE];
    if (link_report(&box, &machine, flags & 1, (int16_t)(flags << 8), now, frame)) {
        assert(crc(frame, REPORT_SIZE) == 0);
        const uint32_t challenge = word(frame + 6);
        asked[made].response = (challenge << 13 | challenge >> 19) ^ 0x48474154;
        asked[made++].issued = now;
        now += 10; /* what the line takes to send it */
    }
}

static void answer(unsigned back, uint8_t wish, uint8_t damage)
{
    const uint32_t r = back < made ? asked[made - 1 - back].response : 0;
    uint8_t frame[ANSWER_SIZE] = {'H', 'A', wish, r >> 24, r >> 16, r >> 8, r, 1, 2, 3, wish};
    const uint16_t sum = crc(frame, 11);
    frame[11] = sum >> 8;
    frame[12] = (uint8_t)sum;
    if (damage && damage <= 8 * ANSWER_SIZE) {
        frame[(damage - 1) / 8] ^= 1 << damage % 8;
    }
    for (unsigned i = 0; i < ANSWER_SIZE; i++) {
        hear(frame[i]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 4 || size > 8192) {
        return 0;
    }
    link_start(&box, word(data));
    now = UINT32_MAX - 1000; /* the clock wraps early on */
    made = first_open = may_run = 0;
    memset(line, 0, sizeof line);
    for (size_t at = 4; at + 1 < size; at += 2) {
        const uint8_t event = data[at], argument = data[at + 1];
        switch (event % 8) {
        case 0: now += argument; break;
        case 1: report(argument); break;
        case 2: answer(event / 8, argument, 0); break;
        case 3: answer(event / 8, 0xA5, argument); break;
        default: hear(argument);
        }
        may_run = may_run && now - alive_at < SILENCE_MS;
        assert((link_cause(&box, now) == CAUSE_NONE) == may_run);
    }
    return 0;
}
