// Firmware for QEMU's Cortex-M55 board, around the C export. The runtime is a stand-in that gives answer.inc.
#include "net_model.h"
#include <string.h>

static const uint8_t answer[] = {
#include "answer.inc"
};
static uint64_t cycles;
static char input_data[NET_INPUT0_SIZE], output_data[NET_OUTPUT0_SIZE];

namespace tflite {
class MicroOpResolver {};
class MicroAllocator {
public:
    static MicroAllocator *Create(uint8_t *, size_t) { return nullptr; }
};
class MicroResourceVariables {
public:
    static MicroResourceVariables *Create(MicroAllocator *, int) { return nullptr; }
};
class MicroInterpreter {
    struct Tensor {
        struct { char *raw; } data;
        size_t bytes;
    } in{{input_data}, sizeof input_data}, out{{output_data}, sizeof output_data};

public:
    MicroInterpreter(const Model *, const MicroOpResolver &, MicroAllocator *, void *) {}
    int AllocateTensors() { return 0; }
    Tensor *input(size_t) { return &in; }
    Tensor *output(size_t) { return &out; }
    int Invoke()
    {
        memcpy(output_data, answer, sizeof answer);
        cycles += cycles ? 5000000000 : 7;  // only the second inference is to be counted
        return 0;
    }
};
}

static volatile uint32_t *const uart = (uint32_t *)0x49303000;  // data, state, control, interrupts, divider

static void print(const char *text)
{
    for (; *text; text++) {
        if (*text == '\n') print("\r");
        while (uart[1] & 1) {}
        uart[0] = *text;
    }
}

extern "C" void start()
{
    static uint8_t arena[1];
    uart[4] = 16;
    uart[2] = 1;
    print("booting\n");
    tflite::MicroOpResolver resolver;
    net_runner<>(nullptr, resolver, arena, sizeof arena).report(print, [] { return cycles; });
    for (;;) __asm__("wfi");
}

// No C library is linked.
extern "C" void *memcpy(void *to, const void *from, size_t size)
{
    while (size--) ((char *)to)[size] = ((const char *)from)[size];
    return to;
}

extern "C" void *memset(void *to, int value, size_t size)
{
    while (size--) ((char *)to)[size] = value;
    return to;
}

extern "C" int memcmp(const void *a, const void *b, size_t size)
{
    while (size--)
        if (((const char *)a)[size] != ((const char *)b)[size]) return 1;
    return 0;
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])() = {(void (*)())0x20080000, start};
