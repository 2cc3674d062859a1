/* Written by `farm get`. Export it again rather than editing it. */
#include "{{ header }}"
{% if self_test %}

#include <string.h>
{% endif %}

/* Define this, for example as __attribute__((section("nn_model"))), to place the model where the NPU can read it. */
#ifndef {{ P }}_MODEL_ATTRIBUTE
#define {{ P }}_MODEL_ATTRIBUTE
#endif

/* Recent drivers choose each port through this function. It is weak here, so that older ones link too. */
#if defined(__ELF__) && !defined({{ P }}_OWN_PORTS)
#ifdef __cplusplus
extern "C"
#endif
unsigned int ethosu_config_select(uint64_t address, int index) __attribute__((weak));
#endif

static const char *check_arena_port(const void *arena)
{
#ifndef {{ P }}_OWN_PORTS
    const char *problem = "the arena is on port {{ arena_route.port }}: build the driver and this file with NPU_REGIONCFG_1={{ arena_route.value }}";
#ifdef __ELF__
    if (ethosu_config_select) return {{ P }}_PORT_OF(ethosu_config_select((uintptr_t)arena, 1)) == {{ arena_route.port }} ? NULL : problem;
#endif
#if defined(ETHOS{{ family }}) && !defined(NPU_REGIONCFG_1) /* so the driver has its default */
    if ({{ P }}_PORT_OF({{ arena_route.default }}) != {{ arena_route.port }}) return problem;
#endif
    (void)problem;
#endif
    (void)arena;
    return NULL;
}

const char *{{ p }}_check_setup(uint32_t macs_per_cc, const void *arena, size_t arena_size, size_t fast_memory_size)
{
    if (macs_per_cc != {{ macs.bit_length() - 1 }}) return "the model is for " {{ P }}_ACCELERATOR ", and this NPU has another MAC count";
    if ((uintptr_t)arena % {{ P }}_ALIGNMENT != 0) return "the arena is not aligned to {{ alignment }} bytes";
    if (arena_size < {{ P }}_ARENA_SIZE) return "the arena is smaller than {{ P }}_ARENA_SIZE, by default {{ arena_size }} bytes";
{% if fast_scratch_size %}
    if (fast_memory_size < {{ P }}_FAST_SCRATCH_SIZE) return "ethosu_init() needs {{ fast_scratch_size }} bytes of fast memory";
{% else %}
    /* The driver checks the scratch against any fast memory that it has, even one that the model does not use. */
    if (fast_memory_size != 0 && fast_memory_size < {{ build.arena_bytes }}u) return "give ethosu_init() no fast memory for this model";
{% endif %}
    return check_arena_port(arena);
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

/* A value as a number. Its kind is 'f' for a float, 'u' for an unsigned byte, or 'i'. */
static float number(const uint8_t *bytes, size_t width, char kind)
{
    union { float f; int8_t i8; int16_t i16; int32_t i32; int64_t i64; } value;
    memcpy(&value, bytes, width < sizeof value ? width : sizeof value);
    if (kind == 'f') return value.f;
    if (kind == 'u') return (float)bytes[0];
    return width == 1 ? (float)value.i8 : width == 2 ? (float)value.i16 : width == 4 ? (float)value.i32 : (float)value.i64;
}

/* The tolerance is 0 unless the output depends on a CPU kernel whose rounding differs between builds. */
static long differences(const uint8_t *actual, const uint8_t *expected, size_t size, size_t width, char kind, float tolerance)
{
    long count = 0;
    size_t at;
    for (at = 0; at < size; at += width) {
        int same = memcmp(actual + at, expected + at, width) == 0;
        if (!same && (kind == 'f' || tolerance > 0)) {
            float a = number(actual + at, width, kind), e = number(expected + at, width, kind);
            float allowed = tolerance + (kind == 'f' ? 1e-6f + 1e-5f * (e < 0 ? -e : e) : 0);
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
        return differences((const uint8_t *)data, output{{ loop.index0 }}, size, {{ tensor.width }}, '{{ "f" if tensor.dtype == "float32" else "u" if tensor.dtype == "uint8" else "i" }}', {{ "%.8e" | format(tensor.tolerance) }}f);
    }
{% endfor %}
    return -1;
}

{% include "report.c" %}
{% endif %}

const uint8_t {{ p }}_model[{{ P }}_MODEL_SIZE] __attribute__((aligned({{ P }}_ALIGNMENT))) {{ P }}_MODEL_ATTRIBUTE = {
{{ artifact | bytes }}
};
