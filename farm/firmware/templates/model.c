/* Written by `farm get`. Export it again rather than editing it. */
#include "{{ header }}"
{% if self_test %}

#include <string.h>
{% endif %}

/* Define this, for example as __attribute__((section("nn_model"))), to place the model where the NPU can read it. */
#ifndef {{ P }}_MODEL_ATTRIBUTE
#define {{ P }}_MODEL_ATTRIBUTE
#endif

const char *{{ p }}_check_setup(uint32_t macs_per_cc, const void *arena, size_t arena_size, size_t fast_memory_size)
{
    if (macs_per_cc != {{ macs.bit_length() - 1 }}) return "the model is for " {{ P }}_ACCELERATOR ", and this NPU has another MAC count";
    if ((uintptr_t)arena % {{ P }}_ALIGNMENT != 0) return "the arena is not aligned to {{ alignment }} bytes";
    if (arena_size < {{ P }}_ARENA_SIZE) return "the arena is smaller than {{ arena_size }} bytes";
{% if fast_scratch_size %}
    if (fast_memory_size < {{ P }}_FAST_SCRATCH_SIZE) return "ethosu_init() needs {{ fast_scratch_size }} bytes of fast memory";
{% else %}
    /* The driver checks the scratch against any fast memory that it has, even one that the model does not use. */
    if (fast_memory_size != 0 && fast_memory_size < {{ entry.arena_bytes }}u) return "give ethosu_init() no fast memory for this model";
{% endif %}
    return NULL;
}
{% if self_test %}

{% for side, tensors in (("input", exported.inputs), ("output", exported.outputs)) %}
{% for tensor in tensors %}
static const uint8_t {{ side }}{{ loop.index0 }}[] = {
{{ tensor.values | bytes }}
};

{% endfor %}
{% endfor %}
int {{ p }}_self_test_fill(size_t input, void *data, size_t size)
{
{% for tensor in exported.inputs %}
    if (input == {{ loop.index0 }} && size == {{ P }}_INPUT{{ loop.index0 }}_SIZE) {
        memcpy(data, input{{ loop.index0 }}, size);
        return 0;
    }
{% endfor %}
    return -1;
}

/* Integers must be equal. Floats come from the CPU, whose rounding depends on the compiler. */
static long differences(const uint8_t *actual, const uint8_t *expected, size_t size, size_t width, int is_float)
{
    long count = 0;
    size_t at;
    for (at = 0; at < size; at += width) {
        int same = memcmp(actual + at, expected + at, width) == 0;
        if (!same && is_float) {
            float a, e, allowed;
            memcpy(&a, actual + at, sizeof a);
            memcpy(&e, expected + at, sizeof e);
            allowed = 1e-6f + 1e-5f * (e < 0 ? -e : e);
            same = a - e <= allowed && e - a <= allowed;
        }
        count += !same;
    }
    return count;
}

long {{ p }}_self_test_compare(size_t output, const void *data, size_t size)
{
{% for tensor in exported.outputs %}
    if (output == {{ loop.index0 }} && size == {{ P }}_OUTPUT{{ loop.index0 }}_SIZE) {
        return differences((const uint8_t *)data, output{{ loop.index0 }}, size, {{ tensor.width }}, {{ (tensor.dtype == "float32") | int }});
    }
{% endfor %}
    return -1;
}
{% endif %}

const uint8_t {{ p }}_model[{{ P }}_MODEL_SIZE] __attribute__((aligned({{ P }}_ALIGNMENT))) {{ P }}_MODEL_ATTRIBUTE = {
{{ artifact | bytes }}
};
